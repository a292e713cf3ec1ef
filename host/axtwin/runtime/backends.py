"""Backend selection."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass

from axtwin.common.errors import AxtwinError, make_choice_error, require_extra
from axtwin.compiler import Program
from axtwin.driver import Driver, PynqBoard, open_board
from axtwin.network import Backend, Network
from axtwin.spec.config import DEFAULT_ARRAY, Config

SOFTWARE_BACKENDS = ("emulator", "golden")
BACKENDS = (*SOFTWARE_BACKENDS, "rtl", "pynq")
DEVICES = ("cpu", "cuda")

BackendSource = str | PynqBoard


@dataclass(frozen=True)
class BackendConfig:
    """Where a study runs. No field changes a result."""

    backend: BackendSource = "emulator"
    array: int | Config = DEFAULT_ARRAY
    device: str = "cpu"
    scheduler: str | None = None  # of a Dask cluster, for studies of many plans

    def __post_init__(self) -> None:
        if not isinstance(self.backend, PynqBoard) and self.backend not in BACKENDS:
            raise make_choice_error("backend", self.backend, BACKENDS)
        if self.device not in DEVICES:
            raise make_choice_error("device", self.device, DEVICES)
        if self.device != "cpu" and self.backend != "emulator":
            raise AxtwinError(f"`device='{self.device}'` is for the emulator, not the {self.name} backend")
        if self.scheduler is not None and self.name == "pynq":
            raise AxtwinError("`scheduler` is for the software and rtl backends, not for a board")
        if self.backend == "pynq":
            object.__setattr__(self, "backend", open_board())
        if not isinstance(self.array, Config):
            object.__setattr__(self, "array", Config.for_array(self.array))

    @property
    def name(self) -> str:
        return self.backend.name if isinstance(self.backend, PynqBoard) else self.backend

    @property
    def config(self) -> Config | None:
        """The hardware configuration, or None for software. A board uses its bitstream's, not `array`."""
        if isinstance(self.backend, PynqBoard):
            return self.backend.config
        return (
            self.array if isinstance(self.array, Config) and self.backend not in SOFTWARE_BACKENDS else None
        )

    @property
    def software_config(self) -> BackendConfig:
        """A software backend, for preparatory work that does not test the hardware."""
        return self if self.backend in SOFTWARE_BACKENDS else self.for_fastest_software()

    @classmethod
    def for_fastest_software(cls) -> BackendConfig:
        return cls("emulator" if importlib.util.find_spec("numba") else "golden")

    def open(self, network: Network) -> Backend:
        if isinstance(self.backend, PynqBoard):
            return self.backend.open(network)
        if config := self.config:
            from axtwin.rtl import SimulatedTransport

            Program(network, config)  # rejects a network that does not fit, before the slow build
            return Driver(network, SimulatedTransport(config))
        if self.device == "cuda":
            require_extra("cuda", "`device='cuda'`", "numba", "torch", "triton")
            from axtwin.emulator.gpu import GpuEmulator

            return GpuEmulator(network)
        if self.backend == "emulator":
            require_extra("emulator", "The emulator (unlike `backend='golden'` or pynq)", "numba")
            from axtwin.emulator import Emulator

            return Emulator(network)
        from axtwin.golden import GoldenBackend

        return GoldenBackend(network)


def open_backend(
    network: Network,
    backend: BackendSource = "emulator",
    array: int | Config = DEFAULT_ARRAY,
    device: str = "cpu",
) -> Backend:
    """Open a backend for streaming batches. Use the result as a context manager.

    Parameters
    ----------
    network : Network
        The int8 network.
    backend : {"emulator", "golden", "rtl", "pynq"} or board
        Every backend gives the same bits.
    array : int or Config
        The hardware for ``"rtl"``. The software backends only validate it.
    device : {"cpu", "cuda"}
        Where the emulator runs.

    Returns
    -------
    Backend

    Raises
    ------
    AxtwinError
        If a name is unknown, an extra is missing, or the network does not fit the hardware.
    """
    return BackendConfig(backend, array, device).open(network)
