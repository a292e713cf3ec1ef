"""Assessing the bundled network, and comparing the emulator with the simulated RTL."""

from __future__ import annotations

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.frontend import load_network
from axtwin.studies.assess.result import Assessment
from axtwin.studies.assess.run import assess
from axtwin.studies.common.schema import takes_options
from axtwin.studies.demo.options import DemoOptions
from axtwin.studies.demo.result import Demo

_RTL_IMAGE_COUNT = 40


@takes_options(DemoOptions)
def demo(options: DemoOptions) -> Demo:
    """Assess the bundled LeNet-5 with mul8s_1L2N in its first layer, and verify that on the simulated RTL.

    Returns
    -------
    Demo
        The assessments on the emulator and on the RTL.

    Raises
    ------
    AxtwinError
        If the ``emulator`` or ``rtl`` extra is missing, or the two backends disagree.
    """
    arguments = (load_network("lenet5"), "sample", "conv1", "mul8s_1L2N")
    on_rtl = assess(*arguments, limit=_RTL_IMAGE_COUNT, backend="rtl", array=options.array)
    check_agreement(on_rtl, assess(*arguments, limit=_RTL_IMAGE_COUNT))
    return Demo(assess(*arguments), on_rtl)


def check_agreement(first: Assessment, second: Assessment) -> None:
    """Raise an error unless both assessments have the same neuron statistics and logits."""
    mismatches = [
        f"the statistics of {errors.name}" for errors in first.errors if errors != second.errors[errors.name]
    ]
    for lane in ("golden", "shadow"):
        if not np.array_equal(getattr(first, lane).logits, getattr(second, lane).logits):
            mismatches.append(f"the {lane} logits")
    if mismatches:
        raise AxtwinError(
            f"{first.shadow.backend} and {second.shadow.backend} disagree on {', '.join(mismatches)}"
        )
