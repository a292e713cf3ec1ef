"""The processing elements: exact for the golden lane, and three approximate kinds for the shadow lane."""

from __future__ import annotations

from typing import Any, ClassVar

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.bit_suppressor import BitSuppressor
from axtwin.gateware.circuit import add_circuit
from axtwin.gateware.primitives import Component, add_delay_line, create_wire
from axtwin.spec.circuit import OPERANDS, Circuit
from axtwin.spec.config import TABLE_ROW_BYTES
from axtwin.spec.instructions import LOW_COLUMNS


class _PE(Component):
    """Holds one weight, and adds its product with each activation to a partial sum.

    Parameters
    ----------
    row : int
        The PE's row in the array, which sets the width of the sums.
    **ports
        A subclass's additional ports.

    Attributes
    ----------
    weight : In(Weight)
        The next weight, sampled while ``load`` is high.
    load : In(1)
        Stores ``weight`` in the next-weight register.
    swap : In(1)
        Activates the next weight, starting with the activation of the same cycle.
    activation_in : In(signed(8))
        Sampled in every cycle.
    activation_out : Out(signed(8))
        ``activation_in``, 1 cycle later.
    sum_in : In(signed(product_bits + row.bit_length()))
        Due ``delay - 1`` cycles after its activation.
    sum_out : Out(signed(product_bits + row.bit_length()))
        ``sum_in`` plus the product, ``delay`` cycles after the activation.
    """

    delay: ClassVar[int]
    product_bits: ClassVar[int] = 16
    Weight: ClassVar[Any] = data.StructLayout({"value": signed(8)})

    def __init__(self, row: int, **ports: Any):
        sums = signed(self.product_bits + row.bit_length())
        super().__init__(
            weight=In(self.Weight),
            load=In(1),
            swap=In(1),
            activation_in=In(signed(8)),
            activation_out=Out(signed(8)),
            sum_in=In(sums),
            sum_out=Out(sums),
            **ports,
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        next_weight = Signal(self.Weight, reset_less=True)
        active_weight = Signal(self.Weight, reset_less=True)
        total = Signal.like(self.sum_out, reset_less=True)
        with m.If(self.load):
            m.d.sync += next_weight.eq(self.weight)
        with m.If(self.swap):
            m.d.sync += active_weight.eq(next_weight)
        activation = add_delay_line(m, self.activation_in)
        m.d.sync += total.eq(self._accumulate_product(self._compute_product(m, activation, active_weight)))
        m.d.comb += [self.activation_out.eq(activation), self.sum_out.eq(total)]
        return m

    def _accumulate_product(self, product: Value) -> Value:
        return self.sum_in + product

    def _compute_product(self, m: Module, activation: Value, weight: Any) -> Value:
        return _multiply_in_dsp(m, activation, weight.value, 16)


class ExactPE(_PE):
    """The golden lane's PE, with the parameters and ports of `_PE`."""

    delay = 3


class _ApproximatePE(_PE):
    """A ``_PE`` with a bit suppressor on its product.

    Attributes
    ----------
    suppress : In(16)
        The product bits to clear, due ``suppress_delay`` cycles after the activation.
    """

    suppress_delay: ClassVar[int]

    def __init__(self, row: int, **ports: Any):
        super().__init__(row, suppress=In(16), **ports)

    def _suppress_bits(self, m: Module, product: Value) -> Value:
        m.submodules.suppressor = suppressor = BitSuppressor()
        m.d.comb += [suppressor.product.eq(product), suppressor.mask.eq(self.suppress)]
        return suppressor.result


DROPPED_BITS = [range(not i, LOW_COLUMNS - i) for i in range(LOW_COLUMNS)]  # of the weight, by activation bit
_DROPPED_FIELDS = {f"dropped_{i}": len(bits) for i, bits in enumerate(DROPPED_BITS)}


class MaskPE(_ApproximatePE):
    """Computes the exact product in a DSP block, and subtracts dropped partial products in LUTs.

    It has the parameters and ports of `_ApproximatePE`. The array clears dropped operand bits once for a
    whole row or column, and drops column 0 through ``suppress``. The field `dropped_i` of `weight` holds the
    weight bits whose other partial products with activation bit i are dropped.
    """

    delay = 4
    suppress_delay = 3
    Weight = data.StructLayout({"value": signed(8)} | _DROPPED_FIELDS)

    def _accumulate_product(self, product: Value) -> Value:
        # As a subtraction, whose operands keep their order, the suppressor's gates share the adder's LUTs.
        return (Cat(0, self.sum_in).as_signed() - Cat(1, ~product).as_signed()).shift_right(1)

    def _compute_correction(self, m: Module, activation: Value, weight: Any) -> Value:
        """Return the dropped partial products' sum, negated for the DSP block's adder, a cycle later."""
        # Multiplication by one bit maps to AND gates, and simulates without a branch.
        rows = [
            (~(weight[f"dropped_{i}"] * activation[i])[:-1]).shift_left(i + bits.start - 1)
            for i, bits in enumerate(DROPPED_BITS)
        ]
        # Columns 1 to 4 have a maximum of 128, so the sum of their inverses minus 128 is the negation.
        half = sum(rows[1:], rows[0])[:7] ^ 0x40
        return add_delay_line(m, half.as_signed(), name="correction").shift_left(1)

    def _compute_product(self, m: Module, activation: Value, weight: Any) -> Value:
        correction = self._compute_correction(m, activation, weight)
        corrected_product = (super()._compute_product(m, activation, weight) + correction)[:16]
        return self._suppress_bits(m, add_delay_line(m, corrected_product))


class PairedMaskPE(MaskPE):
    """A ``MaskPE`` whose multiplication and correction take place in a ``SharedMultiplier``.

    Attributes
    ----------
    factor : Out(signed(9))
        The active weight's ``value``, for ``activation_out``.
    correction : Out(signed(8))
        The negated sum of the dropped partial products, a cycle after ``activation_out``.
    product : In(signed(16))
        The corrected product, 2 cycles after ``activation_out``.
    """

    Weight = data.StructLayout({"value": signed(9)} | _DROPPED_FIELDS)

    def __init__(self, row: int):
        super().__init__(row, factor=Out(signed(9)), correction=Out(signed(8)), product=In(signed(16)))

    def _compute_product(self, m: Module, activation: Value, weight: Any) -> Value:
        m.d.comb += [
            self.factor.eq(weight.value),
            self.correction.eq(self._compute_correction(m, activation, weight)),
        ]
        return self._suppress_bits(m, self.product)


class SharedMultiplier(Component):
    """Multiplies one activation by two weights in one 25×18 DSP block, and adds a correction to each product.

    The weights are 16 bits apart. An offset of 2**15 keeps the lower product from borrowing from the upper.

    Attributes
    ----------
    activation : In(signed(8))
        Sampled in every cycle.
    factors : In(signed(9)).array(2)
        With ``activation``: the lower weight, and the upper weight minus the lower's sign bit.
    corrections : In(signed(8)).array(2)
        A cycle after ``activation``.
    products : Out(signed(16)).array(2)
        2 cycles after ``activation``.
    """

    def __init__(self) -> None:
        super().__init__(
            activation=In(signed(8)),
            factors=In(signed(9)).array(2),
            corrections=In(signed(8)).array(2),
            products=Out(signed(16)).array(2),
        )

    def connect_pes(self, m: Module, *pes: PairedMaskPE) -> None:
        """Connect two PEs that have the same activation."""
        m.d.comb += self.activation.eq(pes[0].activation_out)
        for pe, factor, correction, product in zip(
            pes, self.factors, self.corrections, self.products, strict=True
        ):
            m.d.comb += [factor.eq(pe.factor), correction.eq(pe.correction), pe.product.eq(product)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lower, upper = self.factors
        product = _multiply_in_dsp(
            m, self.activation, Cat(lower, lower[-1].replicate(7), upper).as_signed(), 32
        )
        lower, upper = self.corrections
        addend = Cat(lower, lower[-1].replicate(7), ~lower[-1], upper).as_signed()
        total = add_delay_line(m, (product + addend)[:32])
        m.d.comb += [self.products[0].eq(total[:16] ^ 0x8000), self.products[1].eq(total[16:])]
        return m


def _multiply_in_dsp(m: Module, activation: Value, weight: Value, bits: int) -> Value:
    """Return the product, a cycle later."""
    # Without `use_dsp` on the multiplier's output wire, Vivado maps a product this small to LUTs.
    product_wire = Signal(signed(bits), attrs={"use_dsp": "yes"})
    product = Signal(signed(bits), reset_less=True, attrs={"use_dsp": "yes"})
    m.d.comb += product_wire.eq(activation * weight)
    m.d.sync += product.eq(product_wire)
    return product


class _SwitchedPE(_ApproximatePE):
    """An ``_ApproximatePE`` that selects a circuit's product or the exact product for each activation.

    The suppressor acts on the circuit's 16 bits, before an unsigned circuit's offsets or sign are applied.
    With magnitude ``operands``, the activation is ``abs(a − input_zero_point)``, and the exact multiplier
    gives ``input_zero_point · w``, which cancels the zero-point term in the bias.

    Attributes
    ----------
    use_circuit : In(1)
        Selects the circuit's product, for the activation of the same cycle. High unless driven.
    operands : In(2)
        An index into ``OPERANDS``. Must be stable while an activation is in the pipeline. Must not be
        magnitude for an exact product.
    activation_negative : In(1)
        The sign of a magnitude operand, in the same cycle as the activation.
    input_zero_point : In(signed(8))
        Must be stable while an activation is in the pipeline.
    """

    delay = 7
    suppress_delay = 4

    def __init__(self, row: int, mapping: str = "signed", **ports: Any):
        super().__init__(
            row,
            use_circuit=In(1, init=1),
            operands=In(2, init=OPERANDS.index(mapping)),
            activation_negative=In(1),
            input_zero_point=In(signed(8)),
            **ports,
        )

    def _compute_circuit_product(self, m: Module, activation: Value, weight: Any) -> Value:
        """Return the circuit's 16-bit product, 2 cycles later."""
        raise NotImplementedError

    def _has_operands(self, mapping: str) -> Value | bool:
        raise NotImplementedError

    def _compute_exact_products(self, m: Module, activation: Value, weight: Any) -> tuple[Value, Value]:
        """Return the exact product 2 cycles later, and a magnitude's zero-point term 3 cycles later."""
        factor = activation
        if self._has_operands("magnitude") is not False:
            is_magnitude = self.operands == OPERANDS.index("magnitude")
            factor = add_delay_line(m, Mux(is_magnitude, self.input_zero_point, self.activation_in))
        exact = add_delay_line(m, super()._compute_product(m, factor, weight))
        return exact, add_delay_line(m, exact, name="zero_point_term")

    def _compute_product(self, m: Module, activation: Value, weight: Any) -> Value:
        exact, zero_point_product = self._compute_exact_products(m, activation, weight)
        uses_circuit = add_delay_line(m, self.use_circuit, 3)
        circuit_product = self._compute_circuit_product(m, activation, weight)
        raw_product = add_delay_line(m, Mux(uses_circuit, circuit_product, exact)[:16])
        product = self._suppress_bits(m, raw_product)
        has_offsets, has_signs, has_magnitudes = (
            add_delay_line(m, uses_circuit & self._has_operands(mapping), name="is_mapped")
            for mapping in OPERANDS[1:]
        )
        extended = Cat(product, product[-1] & ~has_offsets & ~has_signs & ~has_magnitudes).as_signed()
        signs_differ = Mux(
            self._has_operands("magnitude"),
            add_delay_line(m, self.activation_negative, name="negative") ^ weight.negative,
            activation[-1] ^ weight.value[-1],
        )
        negates = (has_signs | has_magnitudes) & add_delay_line(m, signs_differ, 3)
        offsets = add_delay_line(m, -(activation + weight.value + 128), 3, name="offsets").shift_left(7)
        # Two's complement negation: invert here, and add 1 in `addend`.
        value = add_delay_line(m, extended ^ negates.replicate(len(extended)).as_signed())
        zero_point_term = Mux(has_magnitudes, zero_point_product, 0)
        addend = add_delay_line(m, Mux(has_offsets, offsets, zero_point_term + negates))
        return add_delay_line(m, value + addend, name="mapped_product")


class TablePE(_SwitchedPE):
    """A ``_SwitchedPE`` that reads its product from its weight's row of 256 products.

    The memory is double-buffered: the field ``half`` of ``weight`` selects the half to read.

    Parameters
    ----------
    row : int
        The PE's row in the array, which sets the width of the sums.
    word_bits : int
        The width of a memory word.

    Attributes
    ----------
    write : In(1)
        Writes ``products`` to ``address`` in this cycle.
    address : In(range(2 * 8 * TABLE_ROW_BYTES // word_bits))
        The word to write. The top bit selects the half.
    products : In(word_bits)
        Consecutive 16-bit products, with the first in the low bits.
    """

    product_bits = 18
    Weight = data.StructLayout({"value": signed(8), "negative": 1, "half": 1})

    def __init__(self, row: int, word_bits: int):
        self._word_count = 2 * 8 * TABLE_ROW_BYTES // word_bits
        ports = {"write": In(1), "address": In(range(self._word_count)), "products": In(word_bits)}
        super().__init__(row, **ports)

    def _has_operands(self, mapping: str) -> Value:
        return self.operands == OPERANDS.index(mapping)

    def _compute_circuit_product(self, m: Module, activation: Value, weight: Any) -> Value:
        m.submodules.rows = rows = memory.Memory(
            shape=len(self.products), depth=self._word_count, init=[], attrs={"ram_style": "distributed"}
        )
        writer = rows.write_port()
        reader = rows.read_port()
        select_bits = (len(self.products) // 16 - 1).bit_length()
        m.d.comb += [
            writer.addr.eq(self.address),
            writer.data.eq(self.products),
            writer.en.eq(self.write),
            reader.addr.eq(Cat(activation[select_bits:], weight.half)),
        ]
        word = add_delay_line(m, reader.data)
        return word.word_select(add_delay_line(m, activation[:select_bits], 2), 16)


class FixedPE(_SwitchedPE):
    """A ``_SwitchedPE`` that has one multiplier circuit between two register stages.

    Parameters
    ----------
    row : int
        The PE's row in the array, which sets the width of the sums.
    circuit : Circuit
        The ``circuit`` of ``axtwin.configure(pe=FILE)``. Unless driven, ``operands`` is its mapping.
    has_exact_multiplier : bool
        If False, the PE needs no DSP block, and adds no zero-point term to a magnitude product.
    can_copy : bool
        Without an exact multiplier or ``use_circuit``, whether weight 1 passes the activation. Otherwise the
        product is 0.
    """

    product_bits = 18
    Weight = data.StructLayout({"value": signed(8), "negative": 1, "magnitude": 8})

    def __init__(self, row: int, circuit: Circuit, has_exact_multiplier: bool = True, can_copy: bool = True):
        self._has_exact_multiplier = has_exact_multiplier
        self._can_copy = can_copy
        self._circuit = circuit
        super().__init__(row, circuit.operands)

    def elaborate(self, platform: object) -> Module:
        self._platform = platform
        return super().elaborate(platform)

    def _has_operands(self, mapping: str) -> bool:
        return mapping == self._circuit.operands

    def _compute_exact_products(self, m: Module, activation: Value, weight: Any) -> tuple[Value, Value]:
        if self._has_exact_multiplier:
            return super()._compute_exact_products(m, activation, weight)
        copy = add_delay_line(m, Mux(weight.value[0], activation, 0), 2) if self._can_copy else Const(0)
        return copy, Const(0)

    def _compute_circuit_product(self, m: Module, activation: Value, weight: Any) -> Value:
        operands = {
            "signed": (activation, weight.value),
            "offset": (activation ^ 0x80, weight.value ^ 0x80),
            "sign-magnitude": (abs(activation), abs(weight.value)),
            "magnitude": (activation, weight.magnitude),
        }[self._circuit.operands]
        a, w = (add_delay_line(m, create_wire(m, value)[:8], name="operand") for value in operands)
        product = add_circuit(m, self._platform, self._circuit, a, w)
        return add_delay_line(m, product, name="circuit_product")
