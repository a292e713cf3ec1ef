"""The emulator: bit-exact with the golden model, on threads and int8 vector instructions."""

from axtwin.emulator.backend import Emulator

__all__ = ["Emulator"]
