"""The result of `run`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.atomic_write import replace_atomically
from axtwin.common.files import PathLike
from axtwin.common.lazy_types import DataFrame
from axtwin.network import Plan
from axtwin.report.data_frames import create_data_frame
from axtwin.report.setup_text import describe_setup
from axtwin.report.text import wrap_paragraph


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """One lane's outputs for a data set. Without labels, ``correct`` and ``accuracy`` are None.

    Attributes
    ----------
    plan : Plan
        The arithmetic of each layer. Its network includes any compensation.
    logits : numpy.ndarray
        The int8 outputs before softmax, indexed by image and class.
    labels : numpy.ndarray or None
        The true classes.
    measurements : dict
        The hardware's counters; empty for a software backend.
    agreement : float or None
        The fraction of predictions that equal the golden lane's, if that lane ran.
    """

    plan: Plan
    data_name: str
    backend: str
    logits: NDArray[np.int8]
    labels: NDArray[Any] | None
    measurements: dict[str, Any]
    agreement: float | None = None
    warnings: tuple[str, ...] = ()
    compensated: bool = False

    @property
    def images(self) -> int:
        """The number of images."""
        return len(self.logits)

    @property
    def predictions(self) -> NDArray[np.intp]:
        """The class of the largest logit, and the lowest on a tie. A single output has a threshold."""
        return self.plan.network.predict(self.logits)

    @property
    def correct(self) -> int | None:
        """The number of correct predictions."""
        return None if self.labels is None else int((self.predictions == self.labels).sum())

    @property
    def accuracy(self) -> float | None:
        """The fraction of correct predictions."""
        return None if self.correct is None else self.correct / self.images

    def save_logits(self, path: PathLike) -> None:
        """Write ``logits`` to ``path`` as a ``.npy`` file."""
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, self.logits)

    def to_pandas(self) -> DataFrame:
        """Return a row for each image: its prediction, its label if known, and each logit."""
        columns = ["prediction", *(f"logit_{index}" for index in range(self.logits.shape[1]))]
        table = create_data_frame(np.column_stack([self.predictions, self.logits]).tolist(), columns)
        if self.labels is not None:
            table.insert(1, "label", self.labels)
        return table

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        return {
            "network": self.plan.network.name,
            "float_agreement": self.plan.network.float_agreement,
            "data": self.data_name,
            "backend": self.backend,
            "plan": self.plan.summary(),
            "images": self.images,
            "correct": self.correct,
            "accuracy": self.accuracy,
            "energy_saving": self.plan.energy_saving,
            "compensated": self.compensated,
            "agreement": self.agreement,
            "warnings": list(self.warnings),
            **self.measurements,
        }

    def format_heading(self) -> str:
        """Return a line that names the network, the data and the plan."""
        name = self.plan.network.name + " (compensated)" * self.compensated
        return f"{name} on {self.images:,} images of {self.data_name}, with {self.plan}"

    def format_accuracy(self) -> str:
        """Return the accuracy as text, or without labels the agreement."""
        if self.accuracy is None:
            agreement = "" if self.agreement is None else f"; {self.agreement:.2%} agree with the golden lane"
            return f"unknown (no labels){agreement}"
        return f"{self.accuracy:.2%} ({self.correct:,} of {self.images:,})"

    def format_backend(self) -> str:
        """Return the backend's name, with the array and cycle count for hardware."""
        if not self.measurements:
            return self.backend
        text = (
            "{backend}, {array}×{array} array of {pe} PEs: {cycles:,} cycles, {utilisation:.1%} utilisation"
        )
        return text.format(backend=self.backend, **self.measurements)

    def __repr__(self) -> str:
        notes = "".join(
            f"\n{wrap_paragraph(note)}" for note in describe_setup(self.plan.network, self.plan.multipliers)
        )
        return (
            f"{self.format_heading()}\nbackend:  {self.format_backend()}\n"
            f"accuracy: {self.format_accuracy()}{notes}"
        )
