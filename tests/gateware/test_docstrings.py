"""Each block's docstring lists its parameters, and its ports with their directions."""

import inspect
import re

import pytest
from amaranth.hdl import Fragment

from axtwin.gateware.accelerator import Accelerator
from axtwin.gateware.mate import MateChecker, MateDecoder, MateEncoder
from axtwin.gateware.pe import FixedPE, MaskPE
from axtwin.gateware.primitives import Component
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config
from axtwin.synthesis.configuration import configure


def iter_blocks(fragment):
    yield from (origin for origin in fragment.origins or () if isinstance(origin, Component))
    for subfragment, *_ in fragment.subfragments:
        yield from iter_blocks(subfragment)


@pytest.mark.slow
def test_docstrings_list_every_parameter_and_port():
    config = Config(2, bus_bytes=8, activation_cells=256, rescalers=1, pe=PeKind.TABLE)
    roots = [
        Accelerator(config),
        MaskPE(0),
        FixedPE(0, configure(pe="1L2N").circuit),
        MateEncoder(),
        MateChecker(),
        MateDecoder(),
    ]
    blocks = [block for root in roots for block in iter_blocks(Fragment.get(root, None))]
    for block_class, block in {type(block): block for block in blocks}.items():
        docstring = "\n".join(
            base.__doc__ or "" for base in block_class.__mro__ if "axtwin" in base.__module__
        )
        entries = re.findall(r"(?m)^ *(\w+(?:, \w+)*) : (\w+)", docstring)
        types = {name: type_name for names, type_name in entries for name in names.split(", ")}
        assert set(inspect.signature(block_class).parameters) - {"ports"} <= set(types), block_class
        ports = {name: types[name] for name in types if types[name] in ("In", "Out")}
        assert ports == {name: member.flow.name for name, member in block.signature.members.items()}
