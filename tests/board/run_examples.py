"""Run examples on the simulated board instead of a real one: python -m tests.board.run_examples CODE"""

import sys

import axtwin
import axtwin.runtime.backends
from axtwin.cli import main


def open_simulated_board(*_):
    return axtwin.simulate_board()


axtwin.open_board = axtwin.runtime.backends.open_board = open_simulated_board
exec(sys.argv[1], {"axtwin": axtwin, "main": main})
