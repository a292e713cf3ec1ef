"""Running a spiking network with failed neurons."""

from __future__ import annotations

import importlib.metadata
import logging
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.runtime.input_checks import log_warnings
from axtwin.runtime.study_directory import TablePart, hash_arrays
from axtwin.spiking_network import kernels
from axtwin.spiking_network.chips import ChipSample, read_counts
from axtwin.spiking_network.delays import simulate_chips
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.spiking_network.patterns import load_patterns
from axtwin.spiking_network.traces import read_traces
from axtwin.stats.intervals import check_sampling
from axtwin.studies.common.loader import load_study
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.records import encode_record
from axtwin.studies.common.result import StudyResult
from axtwin.studies.common.schema import takes_options
from axtwin.studies.spiking.job import SpikingJob
from axtwin.studies.spiking.options import (
    DEFAULT_GRID,
    DEFAULT_MAX_MCR,
    DEFAULT_REFINE,
    DEFAULT_TRIALS,
    SpikingOptions,
)
from axtwin.studies.spiking.result import (
    OutputStates,
    SpikingDesign,
    SpikingRecord,
    SpikingStudy,
    encode_images,
)
from axtwin.studies.spiking.table import MAX_AXIS_POINTS, Grid, create_uniform_grid, list_points, refine_axis
from axtwin.studies.spiking.yields import ChipPopulation

MAX_RUNS = 2 * 10**6
MAX_OUTCOMES = 2**28  # runs × patterns
_log = logging.getLogger(__name__)


@takes_options(SpikingOptions)
def spiking(options: SpikingOptions) -> SpikingStudy:
    """Train a spiking network with failed neurons on ``patterns``, and count the patterns that it misses.

    Silent neurons fail to integrate, and frozen ones fail to learn. Chips from ``counts``, ``traces`` or
    ``variation`` give a yield. A study to ``reuse`` supplies its network, grid, trials, seed and runs. With
    ``output``, the same call resumes, and a call with more ``trials`` runs only the missing ones.

    Returns
    -------
    SpikingStudy
        The misclassification rate (MCR), and the table and the yields if they were requested.

    Raises
    ------
    AxtwinError
        If an option or file is invalid, ``reuse`` has another network, or ``output`` contains another study.
    """
    command = CommandBuilder(options).build().command
    reused = options.reuse if isinstance(options.reuse, StudyResult | None) else load_study(options.reuse)
    if not isinstance(reused, SpikingStudy | None):
        raise AxtwinError(
            f"`reuse` must be a spiking study, got another kind of study: {type(reused).__name__}"
        )
    network = _build_network(options, reused)
    failures = network.validate_failures(
        NeuronFailures(options.silent_inputs, options.silent_outputs, options.frozen_outputs)
    )
    counts = {"trials": DEFAULT_TRIALS, "seed": 0}
    if reused:
        counts = {"trials": reused.trials, "seed": reused.record.seed}
    counts |= options.get_specified("trials", "seed")
    trial_count = check_integer("trials", counts["trials"], 1, MAX_RUNS)
    check_sampling(counts["seed"], options.confidence)
    seed = int(counts["seed"])
    design = SpikingDesign(network.outputs, network.inhibitory, network.epochs, network.match)
    identity = _identify_runs(network, design, seed)
    for key, value in identity.items():
        if reused and reused.record.identity[key] != value:
            raise AxtwinError(f"the study in `reuse` differs in its {key}, so its runs cannot be reused")

    chips = _load_chips(options, network, seed)
    grid = _build_grid(options, network, chips, reused.record.grid if reused else None)
    max_run_count = min(MAX_RUNS, MAX_OUTCOMES // len(network.patterns))
    if (run_count := trial_count * math.prod(map(len, grid or ()))) > max_run_count:
        raise AxtwinError(
            f"`trials` and `grid` give {run_count:,} runs, and a study has up to {max_run_count:,}. Lower "
            "either"
        )
    chips_hash = chips and hash_arrays([chips.counts, np.array(repr(chips.levels).encode())])
    first_run = SpikingTrial(network, seed, 0, failures.silent_inputs).run(*failures[1:])
    record = SpikingRecord(
        identity=identity | {"failures": failures, "trials": trial_count, "grid": grid, "chips": chips_hash},
        axtwin_version=importlib.metadata.version("axtwin"),
        failures=list(failures),
        trial_count=trial_count,
        grid=grid,
        seed=seed,
        confidence=options.confidence,
        warnings=_log_setup_warnings(network, chips),
        command=command,
        max_mcr=DEFAULT_MAX_MCR if options.max_mcr is None else options.max_mcr,
        design=design,
        pattern_source=network.patterns.source,
        pattern_names=list(network.patterns.names),
        pattern_size=list(network.patterns.intensity.shape[1:]),
        encoded_patterns=encode_images(network.patterns.intensity),
        output_states=OutputStates(
            first_run.matches.tolist(), first_run.silent.tolist(), first_run.frozen.tolist()
        ),
        encoded_weights=encode_images(np.rint(255 * first_run.fields).astype(np.uint8)),
        chips=None if chips is None else chips.to_record(),
    )
    job = SpikingJob(network, list_points(grid, failures), trial_count, seed, options.scheduler)
    if reused:
        _log.info("reusing %s runs", f"{job.add_part(TablePart(reused.table, {})):,}")
    return SpikingStudy.from_job(job, record, options.output, {})


def _build_network(options: SpikingOptions, reused: SpikingStudy | None) -> SpikingNetwork:
    overrides = options.get_specified("outputs", "inhibitory", "epochs", "match")
    if reused is None:
        return SpikingNetwork(load_patterns(options.patterns, options.size), **overrides)
    size = reused.record.pattern_size if options.size is None else options.size
    is_unchanged = options.patterns is None and np.resize(size, 2).tolist() == reused.record.pattern_size
    patterns = reused.network.patterns if is_unchanged else load_patterns(options.patterns, size)
    return SpikingNetwork(patterns, **asdict(reused.record.design) | overrides)


def _identify_runs(network: SpikingNetwork, design: SpikingDesign, seed: int) -> dict[str, Any]:
    """Return everything that determines a run, besides its failures and its trial."""
    return {
        "kind": SpikingStudy.layout.kind,
        "size": list(network.patterns.intensity.shape[1:]),
        "patterns": hash_arrays([network.patterns.intensity]),
        **encode_record(design),
        "seed": seed,
        "equations": " ".join(f"{constant:.9g}" for constant in kernels.CONSTANTS),
    }


def _load_chips(options: SpikingOptions, network: SpikingNetwork, seed: int) -> ChipSample | None:
    if options.counts is not None:
        return read_counts(options.counts, network)
    if options.traces is not None:
        return read_traces(options.traces, options.integrate_columns, options.learn_columns)
    if options.variation is not None:
        return simulate_chips(network, seed, options.variation, **options.get_specified("chips"))
    return None


def _build_grid(
    options: SpikingOptions, network: SpikingNetwork, chips: ChipSample | None, grid: Grid | None
) -> Grid | None:
    """Return the grid to simulate. `grid` is that of the reused study, if any."""
    if options.grid is not None or (not grid and (options.table or chips)):
        grid = create_uniform_grid(
            network.max_failures, DEFAULT_GRID if options.grid is None else options.grid
        )
    if options.max_mcr is not None and not grid:
        raise AxtwinError("`max_mcr` needs `table=True` or a source of chips")
    refine = DEFAULT_REFINE if options.refine is None else options.refine
    if grid and chips and (added_count := check_integer("refine", refine, 0, MAX_AXIS_POINTS)):
        marginals = ChipPopulation(chips, network.max_failures).compute_marginals()
        return [
            refine_axis(axis, fractions, added_count) for axis, fractions in zip(grid, marginals, strict=True)
        ]
    return grid


def _log_setup_warnings(network: SpikingNetwork, chips: ChipSample | None) -> list[str]:
    """Log and return the warnings. They name flags, since the report and summary.json show them verbatim."""
    warnings = []
    if network.outputs < len(network.patterns):
        warnings.append(
            f"{network.outputs} outputs cannot learn {len(network.patterns)} patterns even when healthy; "
            "--outputs adds more"
        )
    if chips and chips.is_illustrative:
        warnings.append(
            "these chips come from an illustrative delay model, so their yield is that of no real process; "
            "--counts and --traces take your own circuit simulation"
        )
    return log_warnings(warnings)
