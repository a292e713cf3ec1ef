"""Running the cocotb regression."""

from __future__ import annotations

import logging
import os
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from axtwin.common.atomic_write import check_output_directory
from axtwin.common.errors import AxtwinError, check_integer
from axtwin.compiler.arithmetic import get_arithmetic_fields
from axtwin.multipliers import EXACT, MULTIPLIERS, Multiplier, load_multiplier
from axtwin.network import Network, Plan
from axtwin.network.plan_file import load_plan, read_plan
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config
from axtwin.studies.common.inputs import load_inputs
from axtwin.studies.common.options import InputOptions
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.verify.hardware import resolve_config, store_config
from axtwin.studies.verify.options import VerifyOptions
from axtwin.studies.verify.result import Verification, name_waveform
from axtwin.synthesis.blocks import MATE_BLOCKS
from axtwin.verification.cases import (
    NetworkCase,
    list_test_multipliers,
    make_layer_cases,
    make_regression_cases,
)
from axtwin.verification.coverage import FunctionalCoverage
from axtwin.verification.jobs import BenchJob, list_benches, select_tests, split_cases, translate_pattern
from axtwin.verification.regression import BenchOutcome, Regression, run_regression
from axtwin.verification.settings import BenchSettings
from axtwin.verification.simulators import get_simulator_version, select_simulator
from axtwin.verification.sources import read_sources

_MAX_LAYER_CYCLES = 20_000_000  # hours in Verilator, and days in Icarus
_NETLIST_RESET_CYCLES = 16  # longer than the 100 ns global reset of Xilinx's simulation library
_log = logging.getLogger(__name__)


@takes_options(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Check an accelerator against the golden model in cocotb, and write the results to ``output``.

    Returns
    -------
    Verification
        Each test's outcome, and the functional coverage. A failed test raises no exception.

    Raises
    ------
    AxtwinError
        If an option is invalid, or the simulator is not installed.
    """
    start_time = time.perf_counter()
    check_output_directory(options.output)
    seed = check_integer("seed", options.seed, 0)
    simulator = select_simulator(options.simulator)
    config = resolve_config(options)
    paths = [options.verilog] if isinstance(options.verilog, str | os.PathLike) else options.verilog
    sources = None if paths is None else read_sources(paths, options.top)
    user_multipliers = _load_user_multipliers(options, config)
    multipliers = tuple(dict.fromkeys([*list_test_multipliers(config), *user_multipliers]))
    layer_cases = _load_layer_cases(options, config, user_multipliers)
    benches = list_benches(config, bool(layer_cases), bool(sources))
    patterns = [options.tests] if isinstance(options.tests, str) else list(options.tests or benches)
    settings = BenchSettings(config, multipliers, reset_cycles=_NETLIST_RESET_CYCLES if sources else 2)
    jobs = []
    for bench, test_patterns in select_tests([*benches, *(() if sources else MATE_BLOCKS)], patterns).items():
        job = BenchJob(replace(settings, bench=bench), test_patterns)
        if bench == "networks":
            rng = np.random.default_rng(seed)
            jobs += split_cases(job, make_regression_cases(rng, config, multipliers, job.selects_case))
        else:
            jobs += split_cases(job, layer_cases) if bench == "layers" else [job]

    _log.info("verifying %s in %s, which takes minutes", config, simulator)
    regression = Regression(jobs, simulator, seed, sources, _split_arguments(options.build_arguments))
    with tempfile.TemporaryDirectory(prefix="axtwin-") as directory:
        results = run_regression(regression, Path(directory))
        outcomes = [outcome for result in results for outcome in result.outcomes]
        coverage = FunctionalCoverage(config, multipliers)
        for result in results:
            coverage.hits += result.hits
        outcomes += _check_selection(patterns, outcomes)
        output = Path(options.output).absolute()
        builder = _create_command_builder(options, config, simulator)
        verification = Verification(
            config,
            f"{simulator} {get_simulator_version(simulator)}".strip(),
            seed,
            tuple(map(str, paths or ())),
            tuple(outcomes),
            coverage,
            time.perf_counter() - start_time,
            output,
            "".join(result.log for result in results),
            builder.build(),
            {
                item.selection: _format_repeat_command(builder, item.selection, output)
                for item in outcomes
                if item.selection
            },
        )
        verification.save(output)
    saved_outcomes = (
        replace(item, waveform=item.waveform and output / name_waveform(item)) for item in outcomes
    )
    return replace(verification, outcomes=tuple(saved_outcomes))


def _split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise AxtwinError(f"cannot split `build_arguments` {text!r}: {error}") from None


def _list_multiplier_sources(options: VerifyOptions) -> list[Any]:
    sources = [] if options.multipliers is None else options.multipliers
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def _load_user_multipliers(options: VerifyOptions, config: Config) -> list[Multiplier]:
    sources = _list_multiplier_sources(options)
    multipliers = [load_multiplier(source, **options.table_options) for source in sources]
    if options.plan is not None:
        multipliers += [arithmetic.multiplier for arithmetic in read_plan(options.plan).values()]
    for multiplier in multipliers:
        get_arithmetic_fields(multiplier, config)  # raises if the PEs do not support it
    return multipliers


def _load_layer_cases(
    options: VerifyOptions, config: Config, multipliers: Sequence[Multiplier]
) -> dict[str, NetworkCase]:
    if options.network is None and options.data is None and options.layers is None:
        return {}
    if options.network is None or options.data is None:
        raise AxtwinError("your own layers need both `network` and `data`")
    network, dataset, _ = load_inputs(
        InputOptions(options.network, options.data, limit=options.limit, **options.load_options)
    )
    # A product table takes 512 bytes for each weight, so table PEs load one only on request.
    defaults = {PeKind.MASK: MULTIPLIERS["mul8s_1KX5"], PeKind.TABLE: EXACT.with_suppression(0x00FF)}
    multiplier = [*multipliers, defaults.get(config.pe) or list_test_multipliers(config)[0]][0]
    plan = Plan.uniform(network, multiplier, layers=options.layers)
    layers = [
        layer for layer in network.measured_layers if options.layers is None or layer.name in plan.layers
    ]
    plan = plan if options.plan is None else load_plan(options.plan, network)
    cases = make_layer_cases(plan, next(dataset.inputs(network, len(dataset))), layers)
    if (cycles := sum(case.predict_cycles(config) for case in cases.values())) > _MAX_LAYER_CYCLES:
        raise AxtwinError(
            f"these layers take {cycles:,} cycles, and the limit is {_MAX_LAYER_CYCLES:,}. Select fewer with "
            "`layers` or `limit`, or use the rtl backend"
        )
    _log.info("the layers of %s take about %s cycles", network.name, f"{cycles:,}")
    return cases


def _check_selection(patterns: Sequence[str], outcomes: Sequence[BenchOutcome]) -> list[BenchOutcome]:
    """Return a failure for each pattern that selected no test, unless a failure may have hidden that test."""
    if any(outcome.status == "failed" for outcome in outcomes):
        return []
    expressions = {
        pattern: translate_pattern(pattern if "." in pattern else f"{pattern}.*") for pattern in patterns
    }
    return [
        BenchOutcome(
            "verify", "selection", "failed", message=f"no test matches {pattern!r}", selection=pattern
        )
        for pattern, expression in expressions.items()
        if not any(re.match(expression, outcome.name) for outcome in outcomes)
    ]


def _create_command_builder(options: VerifyOptions, config: Config, simulator: str) -> CommandBuilder:
    builder = CommandBuilder(options)
    sources = _list_multiplier_sources(options)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        builder.store_multipliers("multipliers", map(load_multiplier, sources))
    elif sources:
        builder.options["multipliers"] = list(map(_make_absolute, sources))
    builder.options |= {name: _make_absolute(getattr(options, name)) for name in ("pe", "board")}
    builder.options |= {"array": options.array, "operands": options.operands}
    if isinstance(options.array, Config):
        store_config(builder, config)
    if isinstance(options.network, Network):
        builder.store_network(options.network)
    builder.options |= {"simulator": simulator, "seed": options.seed}
    return builder


def _format_repeat_command(builder: CommandBuilder, selection: str, output: Path) -> str:
    """Return a command that runs only `selection`, from any directory."""
    return f"cd {shlex.quote(str(output))} && " * bool(builder.files) + builder.build(tests=selection).command


def _make_absolute(value: Any) -> Any:
    """Return the absolute path if `value` is a file, and otherwise `value`, such as a built-in name."""
    return Path(value).absolute() if isinstance(value, str | os.PathLike) and Path(value).is_file() else value
