"""The weight-stationary systolic array: N×N approximate PEs and, with two lanes, as many exact PEs."""

from __future__ import annotations

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.line_buffers import LineBuffers
from axtwin.gateware.pe import DROPPED_BITS, ExactPE, FixedPE, MaskPE, PairedMaskPE, SharedMultiplier, TablePE
from axtwin.gateware.primitives import Component, add_delay_line, create_wire, has_handshake
from axtwin.gateware.types import (
    Arithmetic,
    make_cells_layout,
    make_flow,
    make_row_layout,
    make_sums_layout,
    make_table_layout,
    to_sign_magnitude,
)
from axtwin.spec.circuit import OPERANDS, PeKind
from axtwin.spec.config import LINE_DELAYS, LINE_WINDOW, Config
from axtwin.spec.pipeline import PRODUCTS_DELAY

_PE_CLASSES: dict[PeKind, Any] = {PeKind.MASK: MaskPE, PeKind.TABLE: TablePE, PeKind.FIXED: FixedPE}


def create_approximate_pe(config: Config, row: int, can_copy: bool = True) -> Any:
    if config.circuit:
        return FixedPE(row, config.circuit, config.exact_multipliers, can_copy)
    return TablePE(row, config.bus_bits) if config.pe == PeKind.TABLE else MaskPE(row)


def compute_array_delay(config: Config, size: int) -> int:
    """Return the cycles from a vector to the first column's sums."""
    return size - 1 + int(_PE_CLASSES[config.pe].delay)


class SystolicArray(Component):
    """A grid of PEs for each lane, in which activations move along the rows and sums move down the columns.

    Each PE holds one weight, and the next tile loads while the current one is in use. ``arithmetic``,
    ``diagonal``, ``slides`` and the zero points must be stable from a tile's first row to its last sum.

    Parameters
    ----------
    config : Config
        The lanes, the kind of PE, and the default size.
    size : int, optional
        The row and column count, N.

    Attributes
    ----------
    arithmetic : In(Arithmetic)
        The shadow lane's approximation.
    diagonal : In(1)
        Only the PEs on the diagonal hold weights, so the others bypass their circuit.
    slides : In(1)
        Makes each column a filter over time: tap ``r`` of column ``c`` multiplies cell ``c`` of the vector
        ``r`` cycles later. The taps are the first ``config.sliding_taps`` rows or, in the odd one of two
        columns that share DSP blocks, the next as many.
    line_delay : In(range(LINE_DELAYS.stop))
        With ``slides`` and line buffers, delays the cells of rows 3 to 5 once and those of rows 0 to 2 twice.
    input_zero_point, weight_zero_point : In(signed(8))
        Subtracted from magnitude operands.
    weights : In(stream(make_row_layout(N)))
        The next tile, one row in each cycle. ``ready`` is low from ``loaded`` to ``swap``.
    products : In(flow(make_table_layout(config, N)))
        The table PEs' products, for the row that was next on ``weights`` ``PRODUCTS_DELAY`` cycles earlier.
    loaded : Out(1)
        Pulses with a tile's last row.
    vector : In(N × Cell)
        One activation for each row, sampled in every cycle.
    in_use : In(N)
        With ``vector``. A clear bit marks a row that only pads the tile, and adds nothing. All set unless
        driven.
    swap : In(1)
        Pulses with the first ``vector`` for the loaded tile.
    sums : Out(Sums).array(N)
        Column ``c`` is valid ``delay + c`` cycles after its ``vector``.
    """

    def __init__(self, config: Config, size: int | None = None):
        self._config = config
        self._pe_class = _PE_CLASSES[config.pe]
        self._has_circuits = config.pe != PeKind.MASK
        self.size = size = size or config.array
        self.delay = compute_array_delay(config, size)
        super().__init__(
            arithmetic=In(Arithmetic),
            diagonal=In(1),
            slides=In(1),
            line_delay=In(range(LINE_DELAYS.stop)),
            input_zero_point=In(signed(8)),
            weight_zero_point=In(signed(8)),
            weights=In(stream.Signature(make_row_layout(size))),
            products=In(make_flow(make_table_layout(config, size))),
            loaded=Out(1),
            vector=In(make_cells_layout(size, config.lanes)),
            in_use=In(size, init=2**size - 1),
            swap=In(1),
            sums=Out(make_sums_layout(config.lanes)).array(size),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        size = self.size
        arithmetic = self.arithmetic
        input_row = self.weights.payload

        # One-hot: the row to load next, or the top bit once the tile is complete.
        next_row = Signal(size + 1, init=1)
        next_is_exact = Signal()
        was_exact = Signal()
        spare_half = Signal()
        m.d.comb += self.weights.ready.eq(~next_row[size])
        m.d.comb += self.loaded.eq(has_handshake(self.weights) & next_row[size - 1])
        with m.If(has_handshake(self.weights) | self.swap):
            m.d.sync += next_row.eq(next_row.rotate_left(1))
        with m.If(self.loaded):
            m.d.sync += [next_is_exact.eq(input_row.exact), spare_half.eq(~spare_half)]
        is_exact = create_wire(m, Mux(self.swap, next_is_exact, was_exact))
        m.d.sync += was_exact.eq(is_exact)

        # Loads, swaps and the suppressor's mask cross the array as wavefronts, in step with the activations.
        loads = _add_delay_taps(
            m, next_row[:size] & has_handshake(self.weights).replicate(size), size, "loads"
        )
        swaps = _add_delay_taps(m, self.swap, 2 * size - 1, "swap")
        suppress = arithmetic.suppress | arithmetic.column_drop[0]  # that column is the product's bit 0
        mask = Mux(add_delay_line(m, is_exact, self._pe_class.suppress_delay - 1), 0, suppress)
        masks = _add_delay_taps(m, add_delay_line(m, mask), 2 * size - 1, "mask")
        exact_rows = _add_delay_taps(m, is_exact, size, "exact_row")
        exact_columns = _add_delay_taps(m, input_row.exact, size, "exact_column")
        halves = _add_delay_taps(m, spare_half, size, "half")

        activations = [self._skew_activation(m, row, exact_rows[row]) for row in range(size)]
        sliding_inputs = self._add_sliding_inputs(m, activations)
        circuit_enables = [
            _add_delay_taps(
                m,
                add_delay_line(m, self.in_use[row] & ~is_exact & arithmetic.use_circuit, row),
                size,
                "circuit_enable",
            )
            for row in range(size * self._has_circuits)
        ]
        if config.pe == PeKind.TABLE:
            written_rows = add_delay_line(m, next_row[:size], PRODUCTS_DELAY)
            table_enables = add_delay_line(m, written_rows & self.products.valid.replicate(size))
            written_half = add_delay_line(m, spare_half, PRODUCTS_DELAY + 1)

        left_pes: list[Any] = []
        for column in range(size):
            # The two columns that share DSP blocks work in the same cycle.
            lead = column % config.pes_per_dsp
            skew = column - lead
            weight = add_delay_line(m, input_row.weights[column], skew, name=f"column_{column}_skew")
            faulty = weight
            if config.injector:
                faulty ^= add_delay_line(m, input_row.flips[column], skew, name=f"flips_{column}_skew")
            borrow = left_pes[0].weight.value[-1] if lead else Const(0)
            weights = {
                "golden": weight,
                "shadow": self._encode_weight(m, faulty[:8], exact_columns[skew], halves[skew], borrow),
            }
            if config.pe == PeKind.TABLE:
                table_write = add_delay_line(m, self.products.payload[column])
            partial_sums: dict[str, Any] = dict.fromkeys(config.lane_names, 0)
            column_pes = []
            for row in range(size):
                activation = activations[row]
                if lead:
                    activation = _make_activation(m, config, shadow=left_pes[row].activation_in)
                elif (row, column) in sliding_inputs:
                    activation = create_wire(m, Mux(self.slides, sliding_inputs[row, column], activation))
                    activation = activations[row].shape()(activation)
                pes = self._add_pes(m, row, column)
                for lane, pe in pes.items():
                    m.d.comb += [
                        pe.weight.eq(weights[lane]),
                        pe.load.eq(loads[skew][row]),
                        pe.swap.eq(swaps[row + skew]),
                        pe.activation_in.eq(activation[lane]),
                        pe.sum_in.eq(partial_sums[lane]),
                    ]
                    partial_sums[lane] = pe.sum_out
                outputs = {lane: pe.activation_out for lane, pe in pes.items()}
                column_pes.append(approximate := pes["shadow"])
                m.d.comb += approximate.suppress.eq(masks[row + skew])
                if self._has_circuits:
                    m.d.comb += [
                        approximate.use_circuit.eq(
                            circuit_enables[row][column] & (~self.diagonal | (row == column))
                        ),
                        approximate.activation_negative.eq(activation.negative),
                        approximate.input_zero_point.eq(self.input_zero_point),
                        approximate.operands.eq(arithmetic.operands),
                    ]
                    outputs["negative"] = add_delay_line(m, activation.negative, name="negative")
                if config.pe == PeKind.TABLE:
                    m.d.comb += [
                        approximate.write.eq(table_enables[row]),
                        approximate.address.eq(Cat(table_write.word, written_half)),
                        approximate.products.eq(table_write.products),
                    ]
                if lead:
                    m.submodules[f"multiplier_{row}_{skew}"] = multiplier = SharedMultiplier()
                    multiplier.connect_pes(m, left_pes[row], approximate)
                    outputs["shadow"] = add_delay_line(m, left_pes[row].activation_out, name="activation")
                activations[row] = _make_activation(m, config, **outputs)
            left_pes = column_pes
            for lane, total in partial_sums.items():
                delay = lead if lane == "shadow" else self._pe_class.delay - ExactPE.delay
                m.d.comb += self.sums[column][lane].eq(add_delay_line(m, total, delay, name=lane))
        return m

    def _add_pes(self, m: Module, row: int, column: int) -> dict[str, Any]:
        """Add the PE of each lane. Layers without weights use only the diagonal and the first row."""
        config = self._config
        pes: dict[str, Any] = {}
        if config.lanes == 2:
            m.submodules[f"exact_{row}_{column}"] = pes["golden"] = ExactPE(row)
        m.submodules[f"approximate_{row}_{column}"] = pes["shadow"] = (
            PairedMaskPE(row)
            if config.pes_per_dsp == 2
            else create_approximate_pe(config, row, row in (0, column))
        )
        return pes

    def _skew_activation(self, m: Module, row: int, is_exact: Value) -> Any:
        """Return the input of a row's first PEs. A magnitude operand is |a − input_zero_point|."""
        config = self._config
        fields = {lane: self.vector[row][lane] for lane in config.lane_names}
        if self._has_circuits and (not config.circuit or config.circuit.operands == "magnitude"):
            operand = to_sign_magnitude(fields["shadow"], self.input_zero_point)
            has_magnitudes = self.arithmetic.operands == OPERANDS.index("magnitude")
            fields |= {
                "shadow": Mux(has_magnitudes, operand.magnitude, fields["shadow"]),
                "negative": operand.negative,
            }
        skewed = add_delay_line(m, _make_activation(m, config, **fields), row, name=f"row_{row}_skew")
        fields = {name: skewed[name] for name in fields}
        fields["shadow"] &= ~Mux(is_exact, 0, self.arithmetic.activation_drop)
        return _make_activation(m, config, **fields)

    def _add_sliding_inputs(self, m: Module, activations: list[Any]) -> dict[tuple[int, int], Value]:
        """Return the PEs' inputs for a sliding window, by row and column. Row c has the skew of column c."""
        config = self._config
        taps = config.sliding_taps
        inputs: dict[tuple[int, int], Value] = {}
        if config.pes_per_dsp == 2:
            for column in range(0, self.size, 2):
                odd_activation = add_delay_line(m, activations[column + 1], taps - 1)
                inputs |= {
                    (row, column): activations[column] if row < taps else odd_activation
                    for row in range(2 * taps)
                }
            return inputs
        lines = [Cat(activations)] * taps
        if config.has_line_buffers and self.size >= taps:
            m.submodules.line_buffers = buffers = LineBuffers(len(lines[0]))
            m.d.comb += [buffers.input.eq(lines[0]), buffers.delay.eq(self.line_delay)]
            lines = [buffers.lines[row // LINE_WINDOW] for row in range(taps)]
        width = len(lines[0]) // self.size
        return {
            (row, column): line.word_select(column, width)
            for row, line in enumerate(lines)
            for column in range(self.size)
        }

    def _encode_weight(self, m: Module, weight: Value, is_exact: Value, half: Value, borrow: Value) -> Value:
        """Return the `Weight` of the approximate PEs. `borrow` is the sign of a DSP block's other weight."""
        if self._has_circuits:
            operand = to_sign_magnitude(weight.as_signed(), self.weight_zero_point)
            last_field = half if self._pe_class is TablePE else operand.magnitude
            return create_wire(m, Cat(weight, operand.negative, last_field), "shadow_weight")
        masked_weight = create_wire(m, weight & ~Mux(is_exact, 0, self.arithmetic.weight_drop))
        columns = create_wire(m, Mux(is_exact, 0, self.arithmetic.column_drop))
        dropped_bits = [
            masked_weight[bits.start : bits.stop] & columns[i + bits.start :]
            for i, bits in enumerate(DROPPED_BITS)
        ]
        value = masked_weight[:8]
        if self._config.pes_per_dsp == 2:
            value = (value.as_signed() - borrow)[:9]
        return create_wire(m, Cat(value, dropped_bits), "shadow_weight")


def _make_activation(m: Module, config: Config, **fields: Value) -> Any:
    """Return a wire with each lane's operand, and the sign of a magnitude operand."""
    layout = dict.fromkeys(config.lane_names, 8) | {"negative": int(config.pe != PeKind.MASK)}
    activation = Signal(data.StructLayout(layout))
    m.d.comb += [activation[name].eq(value) for name, value in fields.items()]
    return activation


def _add_delay_taps(m: Module, value: Value, length: int, name: str) -> list[Value]:
    """Return `value` delayed by each of 0 to `length - 1` cycles."""
    values = [value]
    while len(values) < length:
        values.append(add_delay_line(m, values[-1], name=name))
    return values
