"""The golden model: the arithmetic contract in plain NumPy, and the reference for every other backend."""

from axtwin.golden.model import GoldenBackend, run_lane

__all__ = ["GoldenBackend", "run_lane"]
