"""The whole accelerator under the production driver, on the cases in the settings."""

from __future__ import annotations

import json
from pathlib import Path

import cocotb

from axtwin.verification.ports import Dut
from axtwin.verification.scoreboard import Scoreboard
from axtwin.verification.settings import COVERAGE_FILE, load_bench_settings
from axtwin.verification.testbench import open_configured_testbench

CASES = load_bench_settings().cases


@cocotb.test()
@cocotb.parametrize(case=[cocotb.Param(name, name) for name in CASES])
async def equals_golden(dut: Dut, case: str) -> None:
    scoreboard = Scoreboard(await open_configured_testbench(dut, CASES[case].stall_probability))
    await scoreboard.check_case(CASES[case])
    with Path(COVERAGE_FILE).open("a", encoding="utf-8") as file:
        print(json.dumps(list(scoreboard.coverage.hits)), file=file)
