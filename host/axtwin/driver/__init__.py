"""The accelerator's driver, the same for simulation and for a board."""

from axtwin.driver.driver import Driver
from axtwin.driver.pynq_board import PynqBoard, open_board, simulate_board
from axtwin.driver.transport import Transport

__all__ = ["Driver", "PynqBoard", "Transport", "open_board", "simulate_board"]
