"""The self-test: seeded networks and plans, with every bit compared with the golden model."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.compiler.arithmetic import get_arithmetic_fields
from axtwin.datasets import load_data
from axtwin.driver import PynqBoard
from axtwin.frontend import load_network
from axtwin.golden import GoldenBackend
from axtwin.multipliers import EXACT, MULTIPLIERS, Multiplier, load_multiplier
from axtwin.multipliers.multiplier import UNSIGNED_OPERANDS
from axtwin.network import Arithmetic, Backend, BatchOutputs, Faults, Network, NetworkErrors, Plan
from axtwin.network.faults import TARGETS
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.input_checks import log_warnings
from axtwin.spec.circuit import PeKind, compute_digest
from axtwin.spec.config import Config
from axtwin.studies.common.schema import takes_options
from axtwin.studies.selftest.options import SelftestOptions
from axtwin.studies.selftest.result import NetworkCheck, SelfTest, SelfTestError
from axtwin.verification.cases import restrict_network
from axtwin.verification.mismatches import PlannedBatch, compare_with_golden, find_first_mismatch, run_jobs
from axtwin.zoo import exercisers

_UNTESTED_CIRCUIT_WARNING = (
    "the PEs' circuit is not tested, because the hardware reports only its digest. Give its file as the "
    "multiplier"
)
_LENET_IMAGES = 8
_BATCH_REPEATS = {True: 1, False: 256}  # for the throughput, by whether the hardware is simulated


@takes_options(SelftestOptions)
def selftest(options: SelftestOptions) -> SelfTest:
    """Compare the hardware with the golden model bit for bit, and measure its throughput.

    Returns
    -------
    SelfTest
        What was compared, and the hardware's counters.

    Raises
    ------
    SelfTestError
        If a value differs. It names the first layer and neuron.
    """
    backend_config = BackendConfig(options.backend, options.array)
    if backend_config.config is None:
        raise AxtwinError(
            f"the self-test is for hardware: `backend` must be pynq or rtl, got {backend_config.name}"
        )
    config = backend_config.config
    lenet5 = load_network("lenet5")
    checks = []
    sample = next(load_data("sample").inputs(lenet5, _LENET_IMAGES))
    multipliers = _list_multipliers(config)
    if options.multiplier is not None:
        multipliers.insert(0, load_multiplier(options.multiplier, operands=options.operands))
        get_arithmetic_fields(multipliers[0], config)  # raises if the PEs do not support it
    if not multipliers:
        raise AxtwinError("the PEs have only their own circuit, so give its file as the `multiplier`")
    warnings = []
    if config.circuit and config.circuit.digest not in map(compute_digest, multipliers):
        warnings = log_warnings([_UNTESTED_CIRCUIT_WARNING])
    suites = list(_iter_suites(lenet5, sample, config, multipliers))
    with create_progress_bar("self-test", len(suites) + 1, "network") as progress:
        for jobs in suites:
            with backend_config.open(jobs[0][1].network) as hardware:
                checks.append(_check_jobs(hardware, jobs, config.lanes))
            progress.update()
        with backend_config.open(lenet5) as hardware:
            board = backend_config.backend if isinstance(backend_config.backend, PynqBoard) else None
            is_simulated = board is None or board.is_simulated
            plan = suites[0][0][1].map_faults(lambda _: None)  # so that an image's outputs repeat
            images, seconds = _measure_throughput(hardware, sample, plan, _BATCH_REPEATS[is_simulated])
            counters = hardware.measurements()
    clock = board.clock_mhz if board else None
    return SelfTest(
        backend_config.name,
        config,
        clock,
        tuple(checks),
        images,
        None if is_simulated else seconds,
        counters,
        tuple(warnings),
    )


def _list_multipliers(config: Config) -> list[Multiplier]:
    """Return the test multipliers that these PEs can run."""
    multipliers = [*MULTIPLIERS.values(), *(multiplier.swapped() for multiplier in MULTIPLIERS.values())]
    if config.pe == PeKind.TABLE:
        noise = np.random.default_rng(0).bytes(2 * 65536)
        multipliers += [Multiplier(f"noise, {operands}", noise, operands) for operands in UNSIGNED_OPERANDS]
    if config.circuit and config.circuit.multiplier:
        multipliers = [config.circuit.multiplier]
    elif config.circuit:
        multipliers = [
            multiplier for multiplier in multipliers if compute_digest(multiplier) == config.circuit.digest
        ]
    suppressed = [EXACT] if config.exact_multipliers else multipliers[:1]
    return [
        *multipliers[::-1],
        *(item.with_suppression(mask) for item in suppressed for mask in (0x0155, 0xFEAA)),
    ]


def _iter_suites(
    lenet5: Network, sample: NDArray[np.int8], config: Config, multipliers: Sequence[Multiplier]
) -> Iterator[list[PlannedBatch]]:
    rng = np.random.default_rng(0)

    def create_plan(network: Network, plan_index: int) -> Plan:
        """Rotate the multipliers, and the output and weight faults, over the layers."""
        layer_count = len(network.weighted_layers)
        layer_multipliers = [
            multipliers[(plan_index * layer_count + layer) % len(multipliers)] for layer in range(layer_count)
        ]
        flips = [Faults(0.2, target, seed=plan_index) if config.injector else None for target in TARGETS]
        faults = {(plan_index + offset) % layer_count: flip for offset, flip in enumerate(flips)}
        return Plan(
            network,
            {
                layer_index: Arithmetic(
                    multiplier, 8 - (layer_index == 1) * (plan_index % 3), faults.get(layer_index)
                )
                for layer_index, multiplier in enumerate(layer_multipliers)
            },
        )

    def draw_images(network: Network, image_count: int) -> NDArray[np.int8]:
        return rng.integers(-128, 128, (image_count, *network.input.shape), dtype=np.int8)

    yield [
        (sample[:3], create_plan(lenet5, 0)),
        (sample[3:5], Plan(lenet5) if config.exact_multipliers else create_plan(lenet5, 2)),
        (sample[5:], create_plan(lenet5, 1)),
    ]
    network = restrict_network(exercisers.build_all_layer_kinds_network(config.array), config, multipliers[0])
    yield [(draw_images(network, 1 + number % 4), create_plan(network, number)) for number in range(8)]
    for memory_fraction, name in ((0.9, "all of the chip's memory"), (1.1, "activations through DRAM")):
        network = exercisers.build_memory_filling_network(
            round(memory_fraction * config.activation_cells), name
        )
        yield [(draw_images(network, 1), create_plan(network, 1))]


def _check_jobs(hardware: Backend, jobs: Sequence[PlannedBatch], lanes: int) -> NetworkCheck:
    network = hardware.network
    if mismatch := compare_with_golden(hardware, jobs, len(jobs)):
        raise SelfTestError(mismatch)
    image_count = sum(len(images) for images, _ in jobs)
    return NetworkCheck(
        network.name,
        len({plan for _, plan in jobs}),
        image_count,
        lanes * 8 * image_count * (network.neurons + network.output_count),
    )


def _measure_throughput(
    hardware: Backend, sample: NDArray[np.int8], plan: Plan, repeats: int
) -> tuple[int, float]:
    """Time repeats of `sample`, so that the golden model runs it once. Return images and seconds."""
    copies = max(1, hardware.batch_size // len(sample))
    start_time = time.perf_counter()
    outputs, errors = run_jobs(hardware, [(np.concatenate([sample] * copies), plan)] * repeats)
    seconds = time.perf_counter() - start_time

    (expected_outputs,), sample_errors = run_jobs(GoldenBackend(hardware.network), [(sample, plan)])
    expected = NetworkErrors(plan)
    for layer, total in zip(sample_errors[plan], expected, strict=True):
        sums = (values * copies * repeats for values in (layer.total, layer.wrong, layer.flipped))
        total.accumulate(layer.images * copies * repeats, next(sums), layer.largest, *sums)
    expected_outputs = BatchOutputs(
        *(
            np.tile(np.asarray(lane), (copies, 1))
            for lane in (expected_outputs.logits, expected_outputs.golden_logits)
        )
    )
    for actual_outputs in outputs:
        if mismatch := find_first_mismatch(
            plan, ({}, {}), (errors.get(plan), expected), (actual_outputs, expected_outputs)
        ):
            raise SelfTestError(mismatch)
    return len(sample) * copies * repeats, seconds
