"""The result of `train`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import check_writable
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.common.lazy_types import DataFrame, Module
from axtwin.datasets import Dataset
from axtwin.frontend.loader import load_network
from axtwin.network import Network, Preprocessing
from axtwin.network.file import save_network
from axtwin.network.layers import Shape
from axtwin.report.data_frames import create_data_frame


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """A trained float model.

    Attributes
    ----------
    model : torch.nn.Module
        The model, in evaluation mode.
    history : list of dict
        Each epoch's ``loss`` and ``accuracy`` on the training batches.
    """

    name: str
    model: Module
    data: Dataset
    image_shape: Shape
    preprocessing: Preprocessing
    history: list[dict[str, float]]
    min_agreement: float | None = None

    def quantised(self) -> Network:
        """Return the int8 network, calibrated on the training images."""
        network = load_network(
            self.model,
            calibrate=self.data,
            input_shape=self.image_shape,
            min_agreement=self.min_agreement,
            **self.preprocessing.to_keywords(),
        )
        return replace(network, name=self.name)

    def save(self, path: PathLike) -> None:
        """Write the int8 network to an ``.axt`` path, or the float weights to a ``.safetensors`` path."""
        from axtwin.zoo.weights import save_weights

        if check_output_path(path) != ".axt":
            save_weights(self.model, self.image_shape, self.preprocessing, path)
            return
        try:
            network = self.quantised()
        except AxtwinError as error:
            # Keep the result of the training, under a name that replaces no file.
            names = (f"{Path(path).stem}.float{index or ''}.safetensors" for index in itertools.count())
            weights_path = next(
                candidate for candidate in map(Path(path).with_name, names) if not candidate.exists()
            )
            self.save(weights_path)
            raise AxtwinError(f"{error}. The trained float weights are in {weights_path}") from error
        save_network(network, path)

    def to_pandas(self) -> DataFrame:
        """Return a row for each epoch."""
        return create_data_frame({"epoch": epoch} | row for epoch, row in enumerate(self.history, 1))

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        return {
            "network": self.name,
            "images": len(self.data),
            "parameters": parameters,
            "epochs": self.history,
        }

    def __repr__(self) -> str:
        return (
            f"{self.name}, {self.summary()['parameters']:,} parameters, "
            f"trained for {len(self.history)} epoch(s) "
            f"on {len(self.data):,} images of {self.data.name}\n"
            "last epoch, on the training images: loss {loss:.3f}, accuracy {accuracy:.2%}".format(
                **self.history[-1]
            )
        )


def check_output_path(path: PathLike) -> str:
    check_writable(path)
    suffix = Path(path).suffix.lower()
    if suffix not in (".axt", ".safetensors"):
        raise AxtwinError(
            f"cannot write {path}: name a .safetensors file for float weights, or an .axt file for int8"
        )
    return suffix
