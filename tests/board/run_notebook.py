"""Run a notebook's board cells on the simulated board: python -m tests.board.run_notebook IN OUT DIRECTORY"""

import sys

import nbclient
import nbformat

OPEN_REAL = "board = axtwin.open_board()"
OPEN_SIMULATED = "board = axtwin.simulate_board()"

source, target, directory = sys.argv[1:]
notebook = nbformat.read(source, 4)
notebook.cells = [cell for cell in notebook.cells if "workstation" not in cell.metadata.get("tags", [])]
(board_cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and OPEN_REAL in cell.source)
board_cell.source = board_cell.source.replace(OPEN_REAL, OPEN_SIMULATED)
try:
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": directory}}).execute()
finally:
    nbformat.write(notebook, target)
