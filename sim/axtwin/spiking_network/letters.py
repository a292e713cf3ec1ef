"""The 26 capital letters, rasterised from strokes so that they depend on no font."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

# Each stroke is a polyline. A point is two digits: its column and its row, from 0 to 8.
_STROKES = {
    "A": "08 40 88, 25 65",
    "B": "54 14, 18 10 50 71 73 54 75 77 58 18",
    "C": "82 60 30 11 03 05 17 38 68 86",
    "D": "10 50 71 83 85 77 58 18 10",
    "E": "70 10 18 78, 14 64",
    "F": "70 10 18, 14 64",
    "G": "71 60 30 11 03 05 17 38 68 87 84 54",
    "H": "10 18, 70 78, 14 74",
    "I": "40 48, 30 50, 38 58",
    "J": "40 70, 60 66 57 48 28 16",
    "K": "10 18, 70 15, 33 78",
    "L": "10 18 78",
    "M": "08 00 46 80 88",
    "N": "18 10 78 70",
    "O": "30 50 71 83 85 77 58 38 17 05 03 11 30",
    "P": "18 10 50 71 73 54 14",
    "Q": "30 50 71 83 85 77 58 38 17 05 03 11 30, 45 88",
    "R": "18 10 50 71 73 54 14, 44 78",
    "S": "71 50 30 11 13 34 54 75 77 58 38 17",
    "T": "00 80, 40 48",
    "U": "10 16 27 38 58 67 76 70",
    "V": "00 48 80",
    "W": "00 28 42 68 80",
    "X": "10 78, 70 18",
    "Y": "00 44 80, 44 48",
    "Z": "10 70 18 78",
}
_MARGIN = 1.4  # in the units of `_STROKES`
_HALF_WIDTH = 0.65


def draw_letters(height: int, width: int) -> dict[str, NDArray[np.bool_]]:
    y, x = ((np.arange(side) + 0.5) / side * (8 + 2 * _MARGIN) - _MARGIN for side in (height, width))
    pixels = x + 1j * y[:, None]
    letters = {}
    for name, strokes in _STROKES.items():
        polylines = ([complex(*map(int, point)) for point in stroke.split()] for stroke in strokes.split(","))
        distances = [
            abs(pixels - start - np.clip(((pixels - start) / (end - start)).real, 0, 1) * (end - start))
            for polyline in polylines
            for start, end in itertools.pairwise(polyline)
        ]
        letters[name] = np.min(distances, axis=0) < _HALF_WIDTH
    return letters
