"""The accelerator in Amaranth. `accelerator.py` connects the blocks; docs/accelerator.md has the diagram.

Each block's docstring lists its ports as ``name : In(shape)`` or ``name : Out(shape)``. A shape is a width in
bits or a layout, usually from `types.py`; N is ``config.array``. ``stream(shape)`` has ``valid``, ``ready``
and ``payload``, and transfers in each cycle in which both flags are high. ``flow(shape)`` is a stream without
``ready``. A pulse is high for one cycle.
"""

from axtwin.gateware.array import SystolicArray
from axtwin.gateware.error_detector import ErrorDetector
from axtwin.gateware.pe import ExactPE, FixedPE, MaskPE, TablePE

__all__ = ["ErrorDetector", "ExactPE", "FixedPE", "MaskPE", "SystolicArray", "TablePE"]
