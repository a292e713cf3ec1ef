"""Comparing the accelerator in cocotb with the golden model."""

from __future__ import annotations

import numpy as np
from cocotb.task import bridge
from numpy.typing import NDArray

from axtwin.driver import Driver
from axtwin.network import Plan
from axtwin.verification.cases import NetworkCase
from axtwin.verification.coverage import FunctionalCoverage
from axtwin.verification.mismatches import Mismatch, compare_with_golden
from axtwin.verification.testbench import AcceleratorTestbench

_TIMEOUT_MARGIN_CYCLES = 3000


class MismatchError(AssertionError):
    """The design differs from the golden model. ``mismatch`` locates the first difference."""

    def __init__(self, mismatch: Mismatch) -> None:
        super().__init__(str(mismatch))
        self.mismatch = mismatch


class Scoreboard:
    """Runs batches through the production driver, and compares every bit with the golden model.

    Parameters
    ----------
    testbench : AcceleratorTestbench
        The design's open testbench.

    Attributes
    ----------
    coverage : FunctionalCoverage
        The bins that the passed checks have reached.
    """

    def __init__(self, testbench: AcceleratorTestbench) -> None:
        self._testbench = testbench
        self.coverage = FunctionalCoverage(testbench.config)

    async def check(self, images: NDArray[np.int8], plan: Plan) -> None:
        """Compare each lane's logits and layer outputs and, with two lanes, every neuron's statistics.

        Parameters
        ----------
        images : numpy.ndarray
            A batch of int8 images, with axes (image, row, column, channel).
        plan : Plan
            The network, and the arithmetic of its shadow lane.

        Raises
        ------
        MismatchError
            If a value differs. It names the first layer and neuron.
        AssertionError
            If a reply takes far longer than predicted.
        AxtwinError
            If the design halts, or its PEs do not support ``plan``.
        """
        await self.check_case(NetworkCase([(images, plan)]))

    async def check_case(self, case: NetworkCase) -> None:
        testbench = self._testbench
        cycles = 3 * case.predict_cycles(testbench.config) + _TIMEOUT_MARGIN_CYCLES
        testbench.timeout_cycles = round(cycles / (1 - testbench.stall_probability))

        def compare_jobs() -> None:
            with Driver(case.network, testbench, case.activation_cells) as driver:
                if mismatch := compare_with_golden(driver, case.jobs, case.probed_job_count):
                    raise MismatchError(mismatch)
                self.coverage.sample(case.compile(testbench.config), case.jobs, driver.measurements())

        await bridge(compare_jobs)()
