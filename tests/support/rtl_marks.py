"""Marks that keep the RTL tests of one array size on one xdist worker, so that it is compiled once."""

import pytest

SIZES = [pytest.param(size, marks=pytest.mark.xdist_group(f"rtl{size}")) for size in (3, 5, 8)]
USES_3X3 = pytest.mark.xdist_group("rtl3")
