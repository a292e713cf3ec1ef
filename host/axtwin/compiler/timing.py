"""Analytical cycle prediction: a recurrence over each layer's blocks, with the gateware's latencies."""

from __future__ import annotations

import bisect
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from tabulate import tabulate

from axtwin.compiler.blocks import READ_CYCLES, SWAP_CYCLES, TaskRun
from axtwin.compiler.program import PacketStep, Program
from axtwin.compiler.schedule import DataMove, LayerTask
from axtwin.network import Layer, Plan
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import BURST_BEATS, DRAM_LATENCY, Config, ceil_div
from axtwin.spec.instructions import INSTRUCTION_BYTES, Opcode

_OUTPUT_DELAY = 17
_LINE_LEAD = 6  # cycles by which the line buffers' sums precede their last reads
_WRITE_RESPONSE_CYCLES = DRAM_LATENCY + 12  # from a job's last record to the next job
_READ_AHEAD_BEATS = 112
_BUFFERED_RECORDS = 36  # in the error detector, before it stalls the output stage
_BUFFERED_WRITE_BEATS = 64


@dataclass(frozen=True, repr=False)
class CyclePrediction:
    """The predicted cycle count of a run, at the batch size that studies use.

    Attributes
    ----------
    plan : Plan
        The arithmetic of each layer.
    config : Config
        The accelerator configuration.
    images : int
        Number of images in the run.
    errors : bool
        Whether the run collects per-neuron error statistics.
    group : int
        Number of images that the activation memory holds at once.
    layers : dict of str to int
        Cycles by layer name.
    transfer_cycles : int
        Cycles of input and output transfers that overlap no layer.
    """

    plan: Plan
    config: Config
    images: int
    errors: bool
    group: int
    layers: dict[str, int]
    transfer_cycles: int

    @property
    def cycles(self) -> int:
        """Total cycles of the run."""
        return sum(self.layers.values()) + self.transfer_cycles

    def _compute_utilisation(self, macs: int, cycles: int) -> float:
        return self.images * macs / (self.config.array**2 * cycles) if macs else 0.0

    @property
    def utilisation(self) -> float:
        """The network's MACs as a fraction of the array's capacity during the run."""
        return self._compute_utilisation(self.plan.network.macs, self.cycles)

    def summary(self) -> dict[str, Any]:
        """Convert the prediction to JSON-compatible values.

        Returns
        -------
        dict
            The network's summary with ``cycles`` and ``utilisation`` for each layer, and the run's totals.
        """
        summary = self.plan.network.summary()
        for layer in summary["layers"]:
            cycles = self.layers[layer["name"]]
            layer |= {"cycles": cycles, "utilisation": self._compute_utilisation(layer["macs"], cycles)}
        return summary | {
            "array": self.config.array,
            "lanes": self.config.lanes,
            "pe": self.config.pe.name.lower(),
            "images": self.images,
            "errors": self.errors,
            "group": self.group,
            "transfer_cycles": self.transfer_cycles,
            "plan": self.plan.summary(),
            "cycles": self.cycles,
            "cycles_per_image": self.cycles / self.images,
            "utilisation": self.utilisation,
        }

    def __repr__(self) -> str:
        rows = [
            layer | {"shape": "×".join(map(str, layer["shape"])), "utilisation": layer["utilisation"] or None}
            for layer in self.summary()["layers"]
        ]
        table = tabulate(rows, "keys", intfmt=",", floatfmt=".1%", disable_numparse=[1])
        return (
            f"{self.plan.network.name} on {self.config}: {self.images:,} images, {self.group} at a time, "
            f"{'with' if self.errors else 'without'} statistics, and {self.plan}\n\n{table}\n\n"
            f"predicted: {self.cycles:,} cycles, of which {self.transfer_cycles:,} move images and logits; "
            f"{self.utilisation:.1%} utilisation"
        )


class _LayerTimes(NamedTuple):
    """Cycles from the start of a LAYER."""

    end: int  # when the next LAYER can start
    statistics_end: int  # when its records are in DRAM
    write_spans: list[tuple[int, int]]  # in which it writes activations, so that transfers stall
    startup_beats: int = 0  # from DRAM, before its first vector
    dram_fraction: float = 0  # of the later cycles, in which DRAM delivers its weights

    def finish_transfer(self, start: int, beats: int, dram_rate: float) -> int:
        """Return when a transfer from `start` has moved `beats`, at up to `dram_rate` beats a cycle.

        While the layer writes, DRAM catches up through a queue.
        """
        rate = dram_rate * max(1 - self.dram_fraction, 0.01)
        remaining = float(beats)
        queued_beats = 0.0
        first_span = bisect.bisect(self.write_spans, start, key=itemgetter(1))
        for span_start, span_end in self.write_spans[first_span:]:
            gap = max(span_start - start, 0)
            capacity = min(gap, rate * gap + queued_beats)
            if remaining <= capacity:
                return start + round(max(remaining, (remaining - queued_beats) / rate))
            remaining -= capacity
            queued_beats += rate * (span_end - start) - capacity
            queued_beats = min(queued_beats, _BUFFERED_WRITE_BEATS)
            start = span_end
        return start + round(max(remaining, (remaining - queued_beats) / dram_rate))


def predict_cycles(program: Program, plan: Plan, images: int, errors: bool) -> CyclePrediction:
    program.check_plan(plan, errors)
    program = program.get_variant(errors)
    cycles_by_layer: Counter[Layer | None] = Counter()
    first_batch_images = min(images, program.batch_images)
    full_batch_count, last_batch_images = divmod(images - first_batch_images, program.batch_images)
    for count, batch_count, is_first_batch in (
        (first_batch_images, 1, True),
        (program.batch_images, full_batch_count, False),
        (last_batch_images, 1, False),
    ):
        if count and batch_count:
            for layer, cycles in _iter_spans(program, plan, errors, count, is_first_batch):
                cycles_by_layer[layer] += batch_count * cycles
    layers = {layer.name: round(cycles_by_layer[layer]) for layer in plan.network.layers}
    transfer_cycles = round(cycles_by_layer[None])
    return CyclePrediction(plan, program.config, images, errors, program.group_size, layers, transfer_cycles)


def list_task_runs(
    program: Program, plan: Plan, step: PacketStep, record_accesses: int, table_loads: dict[LayerTask, range]
) -> list[TaskRun]:
    """Return the LAYER instructions of `step`, or none if it is a transfer."""
    task = step.operation
    if not isinstance(task, LayerTask):
        return []
    return program.split_task(
        task, len(step.group), plan[task.layer], record_accesses, table_loads.get(task, range(0))
    )


def get_charged_layer(step: PacketStep, previous_layer: Layer | None) -> Layer | None:
    """Return the layer that is charged for the cycles from the start of `step` to the next instruction."""
    return previous_layer if step.overlaps else step.operation.layer


def _iter_spans(
    program: Program, plan: Plan, errors: bool, image_count: int, is_first_batch: bool
) -> Iterator[tuple[Layer | None, int]]:
    """Yield each instruction's charged layer and cycles. `*_free` is the cycle when a unit is next idle."""
    config = program.config
    predict_layer_times = cache(_predict_layer_times)
    fetch_cycles = INSTRUCTION_BYTES // config.bus_bytes + 5
    sequencer_free = fetch_cycles + 2
    previous_start = array_free = statistics_free = sender_free = 0
    layer = None
    table_loads = program.plan_table_loads(plan)
    layer_times = _LayerTimes(0, 0, [])
    layer_start = 0
    for step in program.iter_steps(image_count):
        operation, group, overlaps = step
        opcode = operation.opcode if isinstance(operation, DataMove) else Opcode.LAYER
        start = max(sequencer_free, sender_free, 0 if overlaps else array_free)
        uses_dram = opcode in (Opcode.LOAD, Opcode.STORE)
        if uses_dram or (opcode == Opcode.SEND and group.stop == image_count):
            start = max(start, statistics_free)
        yield layer, start - previous_start
        previous_start = start
        layer = get_charged_layer(step, layer)
        if isinstance(operation, LayerTask):
            record_accesses = errors * (1 + bool(group.start or not is_first_batch))
            runs = list_task_runs(program, plan, step, record_accesses, table_loads)
            for index, run in enumerate(runs):
                start = array_free if index else start
                statistics_wait = max(0, statistics_free - start) if run.record_accesses else 0
                layer_times = predict_layer_times(run, statistics_wait)
                layer_start = start
                array_free = start + layer_times.end
                statistics_free = max(statistics_free, start + layer_times.statistics_end)
            sequencer_free = start + fetch_cycles
            continue
        sequencer_free = start + fetch_cycles
        cells_per_beat = config.bus_bytes if opcode == Opcode.RECEIVE else config.beat_cells
        beats = ceil_div(operation.count_cells(len(group)), cells_per_beat)
        if uses_dram and start < layer_start + READ_CYCLES < array_free:
            # The transfer and the layer's first fetches take turns, which delays both.
            delay = min(beats, layer_times.startup_beats)
            start += delay
            layer_start += delay
            array_free += delay
            layer_times = layer_times._replace(startup_beats=0)
        start += (READ_CYCLES - 1) * (opcode == Opcode.LOAD)
        times = layer_times if uses_dram else layer_times._replace(dram_fraction=0)
        dram_rate = BURST_BEATS / (BURST_BEATS + 1) if opcode == Opcode.STORE else 1
        end = layer_start + times.finish_transfer(start - layer_start, beats, dram_rate)
        if opcode == Opcode.SEND:
            sender_free = end + 3
        elif opcode == Opcode.STORE:
            sequencer_free = end + fetch_cycles + min(beats, BURST_BEATS) + DRAM_LATENCY + 9
        else:
            sequencer_free = end + fetch_cycles + 1
    yield layer, sender_free + 7 - previous_start


def _predict_layer_times(run: TaskRun, statistics_free: int) -> _LayerTimes:
    config = run.config
    fields = run.task.fields
    block_pixels = run.select_block_pixels()
    record_accesses = run.record_accesses
    array_latency = 2 * config.array + (13 if config.pe == PeKind.MASK else 16) + config.injector
    array_latency -= fields.get("last_reads", 0) + _LINE_LEAD * bool(fields.get("line_delay"))
    reload_cycles = run.table_cycles + SWAP_CYCLES
    load_beats = fields["tile_beats"]
    buffered_beats = (_BUFFERED_RECORDS * config.record_beats + _BUFFERED_WRITE_BEATS) * record_accesses
    # The first fetches take turns with the previous layer's last records, which delays both.
    startup_beats = fields["parameter_beats"] + run.load_cycles
    pending_beats = max(statistics_free - _WRITE_RESPONSE_CYCLES - READ_CYCLES, 0)
    statistics_free += min(pending_beats, fields["parameter_beats"] + load_beats)
    records_ready = statistics_free + READ_CYCLES * (record_accesses - 1) - _OUTPUT_DELAY

    weights_ready = 5 + READ_CYCLES + fields["parameter_beats"]  # arrival of the block's first beat
    weights_ready += min(pending_beats, startup_beats)
    if run.table_rows:
        weights_ready += len(run.table_rows) * config.table_row_beats + min(load_beats, _READ_AHEAD_BEATS)
    walk_end = swap_time = output_end = dram_free = -reload_cycles
    write_spans = []
    release_times: deque[int] = deque([0, 0], 2)
    for channels in range(fields["channels"], 0, -config.array):
        slice_count = run.count_slices(channels)
        for first_pixel in range(0, fields["pixels"], block_pixels):
            remaining_pixels = fields["pixels"] - first_pixel
            pixels = min(remaining_pixels, block_pixels)
            record_beats = pixels * slice_count * config.record_beats * record_accesses
            if record_accesses == 1:  # two idle cycles follow each burst, with no read to fill them
                record_beats += 2 * record_beats // BURST_BEATS
            vectors = run.count_vectors(first_pixel, pixels)
            for load_index in range(run.weight_load_count):
                walk_start = max(
                    walk_end + 1, swap_time + reload_cycles, weights_ready + run.table_cycles + 1
                )
                tile_start = walk_start + run.count_walk_cycles(vectors)
                if not load_index:
                    tile_start = max(tile_start, release_times[0] + 2)
                    block_start = walk_start
                weights_ready = max(walk_end, 0) + 3 + READ_CYCLES
                walk_end = tile_start + vectors
                swap_time = walk_start if fields.get("reuses_weights") and run.tile_count > 1 else tile_start
            output_start = max(walk_end + array_latency, output_end) + 1
            output_end = output_start + pixels * run.image_count * slice_count
            if record_accesses:
                records_start = max(output_start - _READ_AHEAD_BEATS * (record_accesses - 1), records_ready)
                # The next block's weights and these records compete for DRAM until either is complete.
                is_last = remaining_pixels <= block_pixels and channels <= config.array
                weight_beats = load_beats * (run.weight_load_count - is_last)
                competing_beats = weight_beats * (record_beats + weight_beats) // (walk_end - block_start)
                records_end = max(dram_free, records_start) + record_beats
                output_end = max(
                    output_end, records_end + min(weight_beats, competing_beats) - buffered_beats
                )
                dram_free = records_end + weight_beats
            release_times.append(output_end)
            write_spans.append((output_start + _OUTPUT_DELAY, output_end + _OUTPUT_DELAY))
    end = output_end + _OUTPUT_DELAY + 2
    statistics_end = max(end + BURST_BEATS, dram_free + _OUTPUT_DELAY) + _WRITE_RESPONSE_CYCLES
    dram_fraction = len(write_spans) * load_beats * run.weight_load_count / end
    return _LayerTimes(
        end, statistics_end if record_accesses else 0, write_spans, startup_beats, dram_fraction
    )
