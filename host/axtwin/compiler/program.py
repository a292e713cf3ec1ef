"""A network compiled for one accelerator configuration: packet encoding and reply decoding."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.compiler.arithmetic import find_table_rows, get_arithmetic_fields, get_fault_fields, needs_table
from axtwin.compiler.blocks import TaskRun
from axtwin.compiler.schedule import DataMove, LayerTask, Schedule
from axtwin.compiler.tiling import split_evenly
from axtwin.multipliers import Multiplier
from axtwin.network import Arithmetic, Convolution, Layer, Network, NetworkErrors, Plan
from axtwin.network.plan import EXACT_ARITHMETIC
from axtwin.spec.config import DRAM_ALIGNMENT, Config, ceil_div, round_up
from axtwin.spec.instructions import (
    INSTRUCTION,
    INSTRUCTION_BYTES,
    MAX_RECORD_IMAGES,
    RECORD,
    Opcode,
    encode_instruction,
)

MIN_SLOTS = 3
MAX_DRAM_BYTES = 2**31
_PACKET_BYTES = 2**22
_GROUPS_PER_BATCH = 4  # each group's input transfer, except the first, overlaps the previous group


class PacketStep(NamedTuple):
    """An instruction of a packet."""

    operation: LayerTask | DataMove
    group: range  # of the packet's images
    overlaps: bool = False


class _ReceiveTemplate(NamedTuple):
    """A RECEIVE instruction, with the selection of image bytes that follows it."""

    instruction: bytes
    images: slice
    cells: slice
    byte_range: slice
    padding: bytes


class _FaultyLayerTemplate(NamedTuple):
    """A LAYER instruction with faults, whose `fault_image` depends on the packet's first image."""

    word: int
    image: int  # the index of its first image, relative to the packet


LayerArithmetic = Plan | Mapping[Layer, Arithmetic]
Template = list[bytes | _ReceiveTemplate | _FaultyLayerTemplate]


def fill_template(template: Template, images: NDArray[np.int8], first_image: int) -> list[bytes]:
    """Return each instruction of `template`, encoded and followed by its data."""
    pixels = images.reshape(len(images), -1)

    def fill_entry(entry: _ReceiveTemplate | _FaultyLayerTemplate) -> bytes:
        if isinstance(entry, _FaultyLayerTemplate):
            image_field = INSTRUCTION.pack(fault_image=first_image + entry.image)
            return encode_instruction(entry.word | image_field)
        data = pixels[entry.images, entry.cells].ravel()[entry.byte_range]
        return entry.instruction + data.tobytes() + entry.padding

    return [entry if isinstance(entry, bytes) else fill_entry(entry) for entry in template]


class Program:
    """A compiled network. It processes images in groups, each as large as the activation memory allows.

    The program reserves the first `dram_bytes` of DRAM, starting with `weights`. Statistics slots of
    `slot_bytes` and product tables may be at any higher offset. Neither an instruction with its data nor a
    packet's reply exceeds `transfer_bytes`.

    A larger group needs fewer accesses to the statistics, but spills more activations. A program for runs
    with statistics therefore has a variant for runs without, which shares its DRAM and its batch size.
    """

    def __init__(
        self, network: Network, config: Config, transfer_bytes: int = 2**32, has_statistics: bool = True
    ):
        self.network = network
        self.config = config
        self.schedule = schedule = Schedule(network, config, has_statistics and config.lanes == 2)
        self.group_size = schedule.group_size
        self.weights = schedule.weights
        self._plain_variant = None
        self.dram_bytes = schedule.dram_bytes
        if has_statistics and config.lanes == 2 and schedule.spills:
            self._plain_variant = Program(network, config, transfer_bytes, has_statistics=False)
            self.dram_bytes = max(self.dram_bytes, self._plain_variant.dram_bytes)
        self.slot_bytes = max(schedule.slot_bytes, DRAM_ALIGNMENT)
        if (required_bytes := self.dram_bytes + MIN_SLOTS * self.slot_bytes) > MAX_DRAM_BYTES:
            raise AxtwinError(
                f"{network.name} needs {required_bytes >> 20:,} MiB of DRAM, and the limit is "
                f"{MAX_DRAM_BYTES >> 20:,} MiB. The emulator has no such limit"
            )
        self.max_part_bytes = transfer_bytes - transfer_bytes % config.bus_bytes
        self._output_bytes = config.lanes * network.output_count
        if self._output_bytes > self.max_part_bytes:
            raise AxtwinError(
                f"one image's {network.output_count:,} outputs take {self._output_bytes:,} bytes, "
                f"and the DMA transfer limit is {transfer_bytes:,}. The emulator has no such limit"
            )
        max_images = min(MAX_RECORD_IMAGES, max(_PACKET_BYTES // network.input.size, self.group_size))
        image_reply_bytes = round_up(self._output_bytes, config.bus_bytes)
        max_images = min(max_images, self.max_part_bytes // image_reply_bytes)
        self.packet_images = max_images - max_images % self.group_size or max_images
        self.min_image_cycles = max(network.macs // config.array**2, network.neurons // config.rescalers)
        self.batch_images = min(self.packet_images, _GROUPS_PER_BATCH * self.group_size)
        if self._plain_variant:
            self._plain_variant.batch_images = self.batch_images

        # The next group's input overlaps a task after the input buffer is released. The previous group's
        # output overlaps the first task, unless that task writes the output buffer.
        tasks = [operation for operation in schedule.operations if isinstance(operation, LayerTask)]
        later_operations = schedule.operations[schedule.input_release_index :]
        self._input_overlap_task = max(
            (operation for operation in later_operations if isinstance(operation, LayerTask)),
            key=lambda task: TaskRun(task, config, 1, 0, False, False).count_idle_write_cycles(),
            default=None,
        )
        self._output_overlap_task = tasks[0] if tasks[0].layer is not network.layers[-1] else None
        self._first_tasks = {task.layer: task for task in reversed(tasks)}
        self._get_table_rows = lru_cache(1024)(find_table_rows)
        self._get_layer_instructions = lru_cache(8 * len(tasks))(self._make_layer_instructions)
        # Cached, because a board's ARM core is too slow to recompute them for each batch.
        self._get_template = lru_cache(256)(self._make_template)
        self._get_reply_layout = lru_cache(256)(self._make_reply_layout)

    def get_variant(self, has_statistics: bool) -> Program:
        return self if has_statistics else self._plain_variant or self

    def check_plan(self, plan: Plan, has_statistics: bool = False) -> None:
        """Raise if the accelerator does not support statistics, or the faults or multipliers of `plan`."""
        if self.config.lanes == 1 and (has_statistics or plan.has_faults):
            raise AxtwinError(
                "an accelerator with `lanes=1` has no "
                f"{'error detector' if has_statistics else 'fault injector'}. Use `lanes=2`, or the emulator"
            )
        if plan.has_faults and not self.config.injector:
            raise AxtwinError(
                "this accelerator was generated without its fault injector. Generate it with "
                "the injector, or use the emulator"
            )
        for arithmetic in plan.layers.values():
            get_arithmetic_fields(arithmetic.multiplier, self.config)
        if len(plan.layers) < len(self.network.weighted_layers):
            get_arithmetic_fields(EXACT_ARITHMETIC.multiplier, self.config)

    def plan_table_loads(self, plan: LayerArithmetic) -> dict[LayerTask, range]:
        """Return the product table's rows by the task that loads them for consecutive layers."""
        loads = {}
        layers = (
            layer
            for layer in self.network.weighted_layers
            if needs_table(plan[layer].multiplier, self.config)
        )
        for _, sharing_layers in itertools.groupby(
            layers, lambda layer: replace(plan[layer].multiplier, suppress=0)
        ):
            rows = {layer: self._get_table_rows(layer, plan[layer]) for layer in sharing_layers}
            first_task = self._first_tasks[next(iter(rows))]
            loads[first_task] = range(
                min(item.start for item in rows.values()), max(item.stop for item in rows.values())
            )
        return loads

    def iter_steps(self, image_count: int) -> Iterator[PacketStep]:
        """Yield the instructions of a packet of `image_count` images, in order."""
        schedule = self.schedule
        inputs = schedule.inputs
        groups = self._split_groups(image_count)

        def make_input_steps(group: range, overlaps: bool) -> list[PacketStep]:
            return [PacketStep(move, group, overlaps) for move in inputs if move.count_cells(len(group))]

        for previous, group, next_group in zip([None, *groups], groups, [*groups[1:], None], strict=False):
            if not (previous and self._input_overlap_task):
                yield from make_input_steps(group, overlaps=False)
            for operation in schedule.operations:
                if isinstance(operation, LayerTask):
                    yield PacketStep(operation, group)
                elif operation.count_cells(len(group)):
                    yield PacketStep(operation, group, operation.overlaps)
                if next_group and operation is self._input_overlap_task:
                    yield from make_input_steps(next_group, overlaps=True)
                if previous and operation is self._output_overlap_task:
                    yield PacketStep(schedule.output, previous, overlaps=True)
            if not (next_group and self._output_overlap_task):
                yield PacketStep(schedule.output, group)

    def split_task(
        self,
        task: LayerTask,
        image_count: int,
        arithmetic: Arithmetic,
        record_accesses: int,
        table_rows: range,
    ) -> list[TaskRun]:
        access_count = record_accesses if task.records_beats else 0
        uses_table = needs_table(arithmetic.multiplier, self.config)
        run = TaskRun(
            task, self.config, image_count, access_count, uses_table, arithmetic.flips_weights, table_rows
        )
        return run.split_by_images()

    def encode_packet(
        self,
        images: NDArray[np.int8],
        plan: Plan,
        slot: int | None,
        reset: bool,
        tables: Mapping[Multiplier, int],
        first_image: int = 0,
    ) -> list[bytes]:
        """Return each instruction of a packet with its data.

        `slot` and `tables` are DRAM offsets. With `reset`, the packet overwrites the slot's statistics.
        """
        arithmetic = tuple(plan[layer] for layer in self.network.weighted_layers)
        template = self._get_template(len(images), arithmetic, slot, reset, tuple(tables.items()))
        return fill_template(template, images, first_image)

    def _make_template(
        self,
        image_count: int,
        arithmetic: tuple[Arithmetic, ...],
        slot: int | None,
        reset: bool,
        tables: tuple[tuple[Multiplier, int], ...],
    ) -> Template:
        weighted_arithmetic = dict(zip(self.network.weighted_layers, arithmetic, strict=True))
        plan = dict.fromkeys(self.network.layers, EXACT_ARITHMETIC) | weighted_arithmetic
        offsets = dict(tables)
        loads = self.plan_table_loads(plan)
        steps = self.iter_steps(image_count)
        return [
            entry for step in steps for entry in self.encode_step(step, plan, slot, reset, offsets, loads)
        ]

    def encode_step(
        self,
        step: PacketStep,
        plan: LayerArithmetic,
        slot: int | None,
        reset: bool,
        tables: Mapping[Multiplier, int],
        table_loads: Mapping[LayerTask, range],
    ) -> Template:
        """Encode `step`, as several instructions if its data exceeds a transfer or it is split by images."""
        operation, group, overlaps = step
        if isinstance(operation, LayerTask):
            arithmetic = plan[operation.layer]
            accumulate = bool(group.start) or not reset
            table = tables.get(arithmetic.multiplier, 0)
            rows = table_loads.get(operation, range(0))
            entries = self._get_layer_instructions(
                operation, len(group), arithmetic, table, rows, slot, accumulate
            )
            return [
                entry if isinstance(entry, bytes) else entry._replace(image=group.start + entry.image)
                for entry in entries
            ]
        length = operation.count_cells(len(group))
        max_length = self.max_part_bytes - INSTRUCTION_BYTES
        if operation.opcode != Opcode.RECEIVE:
            return [_encode_move(operation.opcode, overlaps, operation.address, length, operation.dram)]
        images = group if operation.image is None else group[operation.image : operation.image + 1]
        selection = (slice(images.start, images.stop), slice(operation.cells.start, operation.cells.stop))
        template = Template()
        for start in range(0, length, max_length):
            size = min(max_length, length - start)
            instruction = _encode_move(operation.opcode, overlaps, operation.address + start, size, 0)
            padding = bytes(-size % self.config.bus_bytes)
            template.append(_ReceiveTemplate(instruction, *selection, slice(start, start + size), padding))
        return template

    def _make_layer_instructions(
        self,
        task: LayerTask,
        image_count: int,
        arithmetic: Arithmetic,
        table: int,
        table_rows: range,
        slot: int | None,
        accumulate: bool,
    ) -> list[bytes | _FaultyLayerTemplate]:
        common_fields = {"output_drop": 0xFF >> arithmetic.bits, "table": table // DRAM_ALIGNMENT}
        if isinstance(task.layer, Convolution):
            common_fields |= get_arithmetic_fields(arithmetic.multiplier, self.config)
        if slot is not None:
            common_fields["statistics"] = (slot + task.records_offset) // DRAM_ALIGNMENT
            common_fields["statistics_beats"] = task.records_beats
        first_image = 0
        entries: list[bytes | _FaultyLayerTemplate] = []
        record_accesses = 0 if slot is None else 1 + accumulate
        for task_run in self.split_task(task, image_count, arithmetic, record_accesses, table_rows):
            run_fields = {"images": task_run.image_count, "block_pixels": task_run.select_block_pixels()}
            run_fields |= {"accumulate": task_run.record_accesses == 2}
            run_fields |= {
                "first_table_row": task_run.table_rows.start,
                "table_rows": len(task_run.table_rows),
            }
            if arithmetic.faults:
                run_fields |= get_fault_fields(arithmetic.faults, task, first_image)
            word = task.pack_from_image(first_image) | INSTRUCTION.pack(**common_fields, **run_fields)
            entries.append(
                _FaultyLayerTemplate(word, first_image) if arithmetic.faults else encode_instruction(word)
            )
            first_image += task_run.image_count
        return entries

    def _split_groups(self, image_count: int) -> list[range]:
        return split_evenly(image_count, ceil_div(image_count, self.group_size))

    def _make_reply_layout(self, image_count: int) -> tuple[list[slice], int]:
        """Return the byte range of each group's logits, and the reply's total length."""
        slices = []
        offset = 0
        for group in self._split_groups(image_count):
            size = len(group) * self._output_bytes
            slices.append(slice(offset, offset + size))
            offset += round_up(size, self.config.bus_bytes)
        return slices, offset

    def get_reply_bytes(self, image_count: int) -> int:
        return self._get_reply_layout(image_count)[1]

    def decode_logits(self, reply: NDArray[np.uint8], image_count: int) -> NDArray[np.int8]:
        """Return the logits in a packet's `reply` as [lane, image, class], with the golden lane first."""
        values = np.concatenate([reply[span] for span in self._get_reply_layout(image_count)[0]])
        return values.view(np.int8).reshape(image_count, -1, self.config.lanes).transpose(2, 0, 1)

    def add_records(self, slot: NDArray[np.uint8], image_count: int, errors: NetworkErrors) -> None:
        words = slot.view("<i8")
        for layer, indices in zip(errors, self.schedule.record_indices.values(), strict=True):
            records = words[indices]
            layer.accumulate(image_count, *(RECORD.extract(records, field.name) for field in RECORD))


@lru_cache(4096)
def _encode_move(opcode: Opcode, overlaps: bool, address: int, length: int, dram: int) -> bytes:
    address_field = "source" if opcode in (Opcode.SEND, Opcode.STORE) else "target"
    fields = {address_field: address, "length": length, "dram": dram // DRAM_ALIGNMENT}
    return encode_instruction(INSTRUCTION.pack(opcode=opcode, overlaps=overlaps, **fields))
