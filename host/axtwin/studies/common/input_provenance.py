"""The provenance of a study of an int8 network: its command, network, images and backend."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from axtwin.common.files import PathLike
from axtwin.datasets import Dataset
from axtwin.network import Network, Preprocessing
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.plan_checkpoints import open_checkpoints
from axtwin.spec.config import Config
from axtwin.studies.common.provenance import CommandBuilder, Provenance


@dataclass(frozen=True, kw_only=True)
class InputProvenance(Provenance):
    """The inputs of a study, and the command that repeats it.

    Attributes
    ----------
    data_sha256 : str
        The SHA-256 of the int8 images, followed by the labels as int64.
    preprocessing : Preprocessing
        The preprocessing that was applied to these images.
    hardware : Config or None
        The accelerator's configuration; None for a software backend.
    """

    network: Network
    data_name: str
    image_count: int
    data_sha256: str
    preprocessing: Preprocessing
    backend: str
    hardware: Config | None

    def summary(self) -> dict[str, Any]:
        """Return the ``"record"`` of the study's summary."""
        scaling = self.preprocessing
        preprocessing = {"divide": scaling.divide, "mean": list(scaling.mean), "std": list(scaling.std)}
        return super().summary() | {"data_sha256": self.data_sha256, "preprocessing": preprocessing}

    def summarise_setup(self) -> dict[str, Any]:
        """Return the summary's keys that name the network, the data and the backend."""
        hardware = (
            {"array": self.hardware.array, "pe": self.hardware.pe.name.lower()} if self.hardware else {}
        )
        network = {"network": self.network.name, "float_agreement": self.network.float_agreement}
        return {**network, "data": self.data_name, "backend": self.backend, **hardware}


def record_inputs(
    command: CommandBuilder, network: Network, data: Dataset, data_sha256: str, backend_config: BackendConfig
) -> InputProvenance:
    provenance = command.build()
    return InputProvenance(
        provenance.command,
        provenance.files,
        network=network,
        data_name=data.name,
        image_count=len(data),
        data_sha256=data_sha256,
        preprocessing=data.resolve_preprocessing(network.preprocessing),
        backend=backend_config.name,
        hardware=backend_config.config,
    )


def open_study_checkpoints(
    output: PathLike | None, record: InputProvenance
) -> AbstractContextManager[Path | None]:
    """Open checkpoints that belong to one version of axtwin, command, network, data set and backend."""
    return open_checkpoints(output, record.summary(), record.summarise_setup(), record.hardware)
