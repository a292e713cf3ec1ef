"""Partial-product masks that the mask PE cannot implement."""

import pytest

from axtwin import AxtwinError, Config, Multiplier
from axtwin.compiler.arithmetic import get_arithmetic_fields


def test_unsupported_mask_is_rejected():
    with pytest.raises(AxtwinError, match="cannot run holed"):
        get_arithmetic_fields(
            Multiplier.from_mask("holed", bytes.fromhex("ff ff ff ff ef ff ff ff")), Config.for_array(8)
        )
