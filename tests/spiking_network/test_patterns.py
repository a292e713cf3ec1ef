"""Loading patterns from images and arrays."""

import math

import numpy as np
import pytest
from PIL import Image

import axtwin
from axtwin.spiking_network.letters import draw_letters
from axtwin.spiking_network.patterns import load_patterns

SHAPES = {name: draw_letters(32, 32)[name] for name in "AIW"}


def _make_colour_image(shape, foreground, background):
    return Image.fromarray(np.where(shape[..., None], foreground, background).astype(np.uint8))


@pytest.mark.parametrize(
    ("suffix", "make_image"),
    [
        ("png", Image.fromarray),
        ("BMP", lambda shape: Image.fromarray(~shape)),
        ("png", lambda shape: _make_colour_image(shape, [0, 0, 160], [240, 230, 200])),
        ("png", lambda shape: _make_colour_image(shape, [0, 0, 0, 255], [0, 0, 0, 0])),
        ("png", lambda shape: _make_colour_image(shape, [255, 255, 255, 255], [255, 255, 255, 0])),
        ("gif", lambda shape: Image.fromarray(~shape.repeat(3, 0).repeat(3, 1))),
        ("png", lambda shape: Image.fromarray(~shape[:, 1:-1])),  # padded, not cropped or stretched
    ],
)
def test_common_image_formats_give_the_same_patterns(tmp_path, suffix, make_image):
    for name, shape in SHAPES.items():
        make_image(shape).save(tmp_path / f"{name}.{suffix}")
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "notes.txt").touch()
    patterns = load_patterns(tmp_path)
    assert patterns.names == list(SHAPES)
    np.testing.assert_array_equal(patterns.intensity, load_patterns(SHAPES).intensity)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "patterns, got 0"),
        ({"a.png": "A", "b.png": "A"}, "a and b are identical"),
        ({"a.png": "A", "a.bmp": "I"}, "two images named a"),
        ({"a.png": "A", "more/b.png": "I"}, "subdirectory"),
        ({"a.png": "blank"}, "a is blank"),
    ],
)
def test_invalid_pattern_directory_is_rejected(tmp_path, files, message):
    for name, shape in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(SHAPES.get(shape, np.ones((9, 9), bool))).save(tmp_path / name)
    with pytest.raises(axtwin.AxtwinError, match=message):
        axtwin.spiking(tmp_path)


@pytest.mark.parametrize(
    "patterns", [np.eye(9), [np.eye(9), np.eye(10)], np.full((1, 9, 9), math.nan), np.eye(4)[None], []]
)
def test_invalid_pattern_arrays_are_rejected(patterns):
    with pytest.raises(axtwin.AxtwinError, match="pattern"):
        axtwin.spiking(patterns)
