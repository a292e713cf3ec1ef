"""The result of `selftest`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate

from axtwin.common.errors import AxtwinError
from axtwin.common.lazy_types import DataFrame
from axtwin.report.data_frames import create_data_frame
from axtwin.spec.config import Config
from axtwin.spec.registers import COUNTERS
from axtwin.verification.mismatches import Mismatch


@dataclass(frozen=True)
class NetworkCheck:
    network: str
    plans: int
    images: int
    bits: int  # of outputs that were compared; every neuron's statistics are compared too


@dataclass(frozen=True, repr=False)
class SelfTest:
    """A passed self-test.

    Attributes
    ----------
    checks : tuple of NetworkCheck
        The plans, images and output bits compared for each network.
    images : int
        The LeNet-5 images in the timed run.
    seconds : float or None
        That run's wall time; None in simulation.
    counters : dict
        The hardware's counters for that run.
    warnings : tuple of str
        What was not tested.
    """

    backend: str
    config: Config
    clock_mhz: float | None
    checks: tuple[NetworkCheck, ...]
    images: int
    seconds: float | None
    counters: dict[str, Any]
    warnings: tuple[str, ...] = ()

    @property
    def images_per_second(self) -> float | None:
        """The throughput from the cycle count, or None without a clock frequency."""
        return self.clock_mhz and self.images * self.clock_mhz * 1e6 / self.counters["cycles"]

    def to_pandas(self) -> DataFrame:
        """Return a row for each network that was compared."""
        return create_data_frame(self.checks)

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        return {
            "passed": True,
            "backend": self.backend,
            "clock_mhz": self.clock_mhz,
            "checks": [asdict(check) for check in self.checks],
            "images": self.images,
            "images_per_second": self.images_per_second,
            "seconds": self.seconds,
            "warnings": self.warnings,
            **self.counters,
        }

    def __repr__(self) -> str:
        rows = [[*asdict(check).values(), "equal"] for check in self.checks]
        checks = tabulate(rows, ["network", "plans", "images", "bits", "to golden"], intfmt=",")
        cycles = self.counters["cycles"]
        counter_names = [name for name in COUNTERS if name.endswith(("_busy", "_stall"))]
        counters = [[name, self.counters[name], self.counters[name] / cycles] for name in counter_names]
        speed = [
            f"{cycles / self.images:,.0f} cycles an image",
            f"{self.counters['utilisation']:.1%} utilisation",
        ]
        if self.images_per_second:
            speed.append(f"{self.images_per_second:,.0f} images/s at {self.clock_mhz:g} MHz")
        if self.seconds:
            speed.append(f"{self.images / self.seconds:,.0f} images/s by the host's clock")
        statistics = ", with every neuron's errors" * (self.config.lanes == 2)
        return (
            f"self-test of {self.config}, on the {self.backend} backend\n\n{checks}\n\n"
            f"LeNet-5 on {self.images:,} images{statistics}:\n{', '.join(speed)}\n\n"
            f"{tabulate(counters, ['counter', 'cycles', 'share'], intfmt=',', floatfmt='.1%')}\n\n"
            + ", but ".join(["passed", *self.warnings])
        )


class SelfTestError(AxtwinError):
    """The hardware differs from the golden model. ``mismatch`` locates the first difference."""

    def __init__(self, mismatch: Mismatch):
        super().__init__(f"the self-test failed. {mismatch}")
        self.mismatch = mismatch
