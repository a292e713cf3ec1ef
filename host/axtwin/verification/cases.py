"""The networks, plans and images that the whole accelerator is checked on."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.compiler import Program
from axtwin.compiler.allocation import count_aligned_cells
from axtwin.compiler.timing import predict_cycles
from axtwin.golden import run_lane
from axtwin.multipliers import EXACT, MULTIPLIERS, Multiplier
from axtwin.network import (
    Arithmetic,
    Convolution,
    Dense,
    Faults,
    Layer,
    Network,
    Plan,
    Rescale,
    Tensor,
    Window,
)
from axtwin.spec.circuit import OPERANDS, PeKind
from axtwin.spec.config import Config, ceil_div
from axtwin.verification.coverage import Bin, FunctionalCoverage, iter_bins
from axtwin.verification.mismatches import PlannedBatch
from axtwin.verification.random_graphs import JOIN_KINDS, UNARY_KINDS, make_random_graph
from axtwin.verification.random_networks import (
    KINDS,
    draw_int8_array,
    make_noisy_multiplier,
    make_random_images,
    make_random_jobs,
    make_weighted_layer,
)

_CANDIDATE_COUNTS = (300, 3000)  # the minimum, and the maximum while bins are missing
_TABLE_WEIGHT_SHIFT = 4  # narrows the weights, since loading a whole product table simulates slowly
_CASE_OVERHEAD_CYCLES = 500  # the reset and the register accesses


@dataclass(frozen=True)
class NetworkCase:
    """Batches of one network. See `Driver` for `activation_cells`, and `compare_with_golden` for probing."""

    jobs: Sequence[PlannedBatch]
    stall_probability: float = 0
    activation_cells: int | None = None
    probed_job_count: int = 1

    @property
    def network(self) -> Network:
        return self.jobs[0][1].network

    def compile(self, config: Config) -> Program:
        cells = self.activation_cells or config.activation_cells
        return Program(self.network, replace(config, activation_cells=cells))

    def predict_cycles(self, config: Config) -> int:
        program = self.compile(config)
        jobs = [*self.jobs, *self.jobs[: self.probed_job_count]]
        return sum(
            predict_cycles(program, plan, len(images), config.lanes == 2).cycles for images, plan in jobs
        )


def list_test_multipliers(config: Config) -> list[Multiplier]:
    """Return multipliers that exercise all the logic of the PEs of `config`."""
    if config.circuit:
        if config.circuit.multiplier is None:
            raise AxtwinError("`array` has only a circuit's digest, as a board reports it. Pass `pe` instead")
        return [config.circuit.multiplier]
    if config.pe == PeKind.TABLE:
        rng = np.random.default_rng(0)
        return [replace(make_noisy_multiplier(rng, name), name=f"{name} noise") for name in OPERANDS]
    return [*MULTIPLIERS.values(), MULTIPLIERS["mul8s_1KX5"].swapped()]


def restrict_network(network: Network, config: Config, circuit: Multiplier | None = None) -> Network:
    """Remove the weight zero points that need exact multipliers, if `config` has none."""
    if config.exact_multipliers:
        return network
    operands = (circuit or list_test_multipliers(config)[0]).operands
    layers = (
        replace(layer, weight_zero_points=None)
        if isinstance(layer, Convolution) and layer.needs_exact_products(operands)
        else layer
        for layer in network.layers
    )
    return replace(network, layers=tuple(layers))


def restrict_plan(rng: Generator, plan: Plan, config: Config) -> Plan:
    """Adapt a plan of built-in multipliers to `config`. Product tables take too long to load at random."""

    def substitute(multiplier: Multiplier) -> Multiplier:
        circuit = config.circuit and config.circuit.multiplier
        return (circuit if circuit and rng.random() < 0.8 else EXACT).with_suppression(multiplier.suppress)

    if config.circuit and config.circuit.multiplier and not config.exact_multipliers:
        layers = {layer.name: plan[layer] for layer in plan.network.weighted_layers}
        circuit = config.circuit.multiplier
        return Plan(
            plan.network,
            {
                name: Arithmetic(circuit.with_suppression(item.multiplier.suppress), item.bits)
                for name, item in layers.items()
            },
        )
    plan = plan if config.pe == PeKind.MASK else plan.map_multipliers(substitute)
    return plan if config.injector else plan.map_faults(lambda _: None)


def make_random_case(rng: Generator, network: Network, config: Config, batch_count: int) -> NetworkCase:
    jobs = make_random_jobs(rng, restrict_network(network, config), batch_count, max_images=3)
    return NetworkCase([(images, restrict_plan(rng, plan, config)) for images, plan in jobs])


def make_regression_cases(
    rng: Generator, config: Config, multipliers: Sequence[Multiplier], is_selected: Callable[[str], bool]
) -> dict[str, NetworkCase]:
    """Return directed cases, then the cheapest random ones that reach the remaining coverage bins."""
    circuits = multipliers if config.pe == PeKind.FIXED else [MULTIPLIERS["mul8s_1KVA"]]
    sum_multipliers = [
        EXACT if config.exact_multipliers else circuits[0],
        *(circuits[0].with_suppression(mask) for mask in (0x5555, 0xAAAA)),
    ]
    if config.pe == PeKind.MASK:  # random plans have only built-in multipliers
        sum_multipliers += [item for item in multipliers if item.name not in MULTIPLIERS]
    cases = {
        f"sums_{index}": _make_sums_case(rng, config, multiplier)
        for index, multiplier in enumerate(sum_multipliers)
    }
    if config.pe != PeKind.MASK:
        cases["circuits"] = _make_circuits_case(rng, config, multipliers)
    bins = FunctionalCoverage(config, multipliers).bins
    if not any(is_selected(f"random_{index}") for index in range(len(bins))):
        return cases  # the search takes seconds
    missed_bins = {key for key in bins if key[0] != "counter"}
    for case in cases.values():
        missed_bins -= set(iter_bins(case.compile(config), case.jobs))
    for index, case in enumerate(_select_covering_cases(rng, config, missed_bins)):
        cases[f"random_{index}"] = replace(case, stall_probability=(0, 0.4)[index % 2])
    return cases


def _make_sums_case(rng: Generator, config: Config, multiplier: Multiplier) -> NetworkCase:
    """Expose every bit of every PE's product: the scale is 1, and the bias cancels the shadow lane's sum."""
    loads_tables = config.pe == PeKind.TABLE and multiplier.rows != EXACT.rows
    input_count, output_count = config.array * np.array((1, 1) if loads_tables else (16, 4))
    source = Tensor((1, 1, int(input_count)), 1.0, -7)
    images = draw_int8_array(rng, 1, *source.shape)
    layer = make_weighted_layer(
        rng, Dense, source, Window((1, 1)), int(output_count), name="sums", inputs=(0,)
    )
    layer = replace(layer, weights=layer.weights >> _TABLE_WEIGHT_SHIFT * loads_tables)
    products = multiplier.compute_table(source.zero_point, 0)[images, layer.weights]
    sums = (products - source.zero_point * layer.weights.astype(np.int32)).sum((1, 2, 3))
    layer = replace(
        layer, bias=(-sums).astype(np.int32), rescale=Rescale.for_single_rounding([1] * len(sums))
    )
    return NetworkCase(
        [(images, Plan.uniform(Network("sums", source, (layer,)), multiplier))], probed_job_count=0
    )


def _make_circuits_case(rng: Generator, config: Config, multipliers: Sequence[Multiplier]) -> NetworkCase:
    """Rotate `multipliers` over three layers with few weights, none of which fills its tiles."""
    source = Tensor((2, 2, 1), 1.0, -7)
    padded_window = Window((1, 2), padding=(0, 0, 1, 0))
    first = make_weighted_layer(rng, Convolution, source, padded_window, 2, name="first", inputs=(0,))
    second = make_weighted_layer(
        rng, Convolution, first.output, Window((2, 1)), 2, 2, name="depthwise", inputs=(1,)
    )
    third = make_weighted_layer(rng, Dense, second.output, Window((1, 2)), 2, name="dense", inputs=(2,))
    shift = _TABLE_WEIGHT_SHIFT * (config.pe == PeKind.TABLE)
    second = replace(second, weight_zero_points=np.array([-128 >> shift, 9], np.int8))
    layers = (
        replace(
            layer,
            weights=layer.weights >> shift,
            bias=layer.bias >> shift,
            rescale=replace(layer.rescale, shift=layer.rescale.shift - shift),
        )
        for layer in (first, second, third)
    )
    network = restrict_network(Network("circuits", source, tuple(layers)), config)
    rotation = [
        *multipliers,
        *[EXACT.with_suppression(0x0050)] * config.exact_multipliers,
        multipliers[0].with_suppression(0x0206),
    ]
    plans = [
        Plan(network, {layer: rotation[(layer + offset) % len(rotation)] for layer in range(3)})
        for offset in range(len(rotation))
    ]
    jobs = [(make_random_images(rng, network, 4), plan) for plan in plans]
    if config.injector:
        faulty_plan = Plan.uniform(
            network, multipliers[0], layers=0, faults=Faults(0.2, "weights", range(8 - shift))
        )
        jobs.append((make_random_images(rng, network, 2), faulty_plan))
    return NetworkCase(jobs, 0.05, probed_job_count=0)


def _iter_candidates(rng: Generator, config: Config) -> Iterator[tuple[NetworkCase, set[Bin]]]:
    """Yield two-layer cases with their bins. Some have one image, and a memory that is just too small."""
    cells = min(2 * count_aligned_cells(config) * ceil_div(config.array, 6), config.activation_cells)
    for kind in itertools.cycle([*KINDS, *JOIN_KINDS, *UNARY_KINDS, "rearrange"]):
        kinds = list(
            rng.permutation([kind, str(rng.choice(["convolution", "grouped", "depthwise", "dense"]))])
        )
        spills = rng.random() < 0.8
        network = make_random_graph(rng, 9 if spills else 4, config.array + 3, kinds=kinds)
        if spills and not cells / 2 < max(tensor.size for tensor in network.tensors) < 1.5 * cells:
            continue
        case = make_random_case(rng, network, config, 2 - spills)
        if not spills and rng.random() < 0.3:  # several groups of images
            case = replace(case, activation_cells=cells)
        if spills:
            jobs = [(images[:1], plan) for images, plan in case.jobs]
            case = NetworkCase(jobs, activation_cells=cells, probed_job_count=0)
        with suppress(AxtwinError):  # if the network does not fit
            yield case, set(iter_bins(case.compile(config), case.jobs))


def _select_covering_cases(rng: Generator, config: Config, bins: set[Bin]) -> Iterator[NetworkCase]:
    """Solve the set cover greedily, by new bins for each simulated cycle."""
    candidates = []
    unseen_bins = set(bins)
    for index, (case, case_bins) in enumerate(_iter_candidates(rng, config)):
        if index < _CANDIDATE_COUNTS[0] or case_bins & unseen_bins:
            candidates.append((case, case_bins, case.predict_cycles(config) + _CASE_OVERHEAD_CYCLES))
            unseen_bins -= case_bins
        if index >= _CANDIDATE_COUNTS[bool(unseen_bins)]:
            break
    bins = bins - unseen_bins
    while bins:
        case, case_bins, _ = max(candidates, key=lambda candidate: len(candidate[1] & bins) / candidate[2])
        bins -= case_bins
        yield case


def make_layer_cases(
    plan: Plan, images: NDArray[np.int8], layers: Collection[Layer]
) -> dict[str, NetworkCase]:
    """Split a network at its cut points. Return each section that has one of `layers`, with its inputs."""
    network = plan.network
    tensors = run_lane(images, Plan(network))
    cases = {}
    for start, stop in itertools.pairwise([0, *network.cut_points, len(network.layers)]):
        if any(layer in layers for layer in network.layers[start:stop]):
            section = network.extract_section(start, stop)
            name = re.sub(r"\W+", "_", section.layers[0].name, flags=re.ASCII)[-40:]
            jobs = [(np.ascontiguousarray(tensors[start]), plan.for_network(section))]
            cases[f"{start}_{name}"] = NetworkCase(jobs, probed_job_count=0)
    return cases
