"""A simulated PYNQ-Z2 for the tests in tests/board. It requires the `pynq` package."""

import axtwin
from axtwin.driver.pynq_board import SimulatedBoard
from axtwin.rtl.pynq_device import SimulatedDevice

CONFIG = axtwin.configure(board="pynq-z2")
SLOW_CLOCK_MHZ = 5  # so that the host's pauses take few simulated cycles


def make_simulated_board(**options):
    device = SimulatedDevice(CONFIG, SLOW_CLOCK_MHZ, **options)
    return SimulatedBoard(device.bitstream, None, device)
