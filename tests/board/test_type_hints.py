"""Each study that a board can run has a signature that resolves on Python 3.10."""

import typing

import pytest

import axtwin


@pytest.mark.parametrize("name", ["run", "assess", "sweep", "search"])
def test_type_hints_resolve(name):
    assert typing.get_type_hints(getattr(axtwin, name))["network"] == axtwin.NetworkSource
