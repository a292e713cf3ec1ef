"""Random flip masks that depend only on a key, an image index and an element index."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line, create_wire, look_up_byte
from axtwin.gateware.types import make_flips_layout
from axtwin.network.faults import KEY_PARITY, MASK_COUNTS, MASK_STARTS, MASKS, ROTATIONS

_ROUNDS_DELAY = 9  # 13 rounds and 4 key additions, two in each cycle


class FlipGenerator(Component):
    """A pipelined Threefry generator of flip masks for consecutive elements. It never stalls.

    ``key``, ``thresholds`` and ``bits`` must be stable from a cycle before an element until its masks are
    output.

    Parameters
    ----------
    width : int
        Masks generated in each cycle.

    Attributes
    ----------
    key : In(64)
        The generator's key, with its first word in the low bits.
    thresholds : In(256)
        Eight 32-bit words. A draw below word ``k`` flips more than ``k`` bits.
    bits : In(8)
        The bits that a mask may set.
    image, element : In(32)
        The image index and the first element index, sampled in every cycle.
    flips : Out(width × 8)
        The masks of ``element`` and its successors, ``delay`` cycles later.
    """

    delay = _ROUNDS_DELAY + 5

    def __init__(self, width: int):
        self._width = width
        ports = {"key": In(64), "thresholds": In(256), "bits": In(8), "image": In(32), "element": In(32)}
        super().__init__(**ports, flips=Out(make_flips_layout(width)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words = [self.key[:32], self.key[32:], self.key[:32] ^ self.key[32:] ^ KEY_PARITY]
        keys = [(words[i % 3], add_delay_line(m, (words[(i + 1) % 3] + i)[:32])) for i in range(4)]
        # Each Threefry block serves two elements, and the first element may be the second of its pair.
        draws = [
            word
            for pair in range(self._width // 2 + 1)
            for word in _add_threefry(m, keys, self.element[1:] + pair, self.image)
        ]
        is_odd = add_delay_line(m, self.element[0], _ROUNDS_DELAY)
        for index in range(self._width):
            draw = create_wire(m, Mux(is_odd, draws[index + 1], draws[index]))
            mask = look_up_byte(MASKS.tobytes(), self._select_mask_index(m, draw))
            m.d.comb += self.flips[index].eq(add_delay_line(m, mask & self.bits))
        return m

    def _select_mask_index(self, m: Module, draw: Value) -> Value:
        """Return the index in `MASKS` that `draw` selects, 4 cycles later."""
        below_threshold = add_delay_line(m, Cat(draw < self.thresholds.word_select(k, 32) for k in range(8)))
        flip_count = create_wire(m, sum(below_threshold[1:], below_threshold[0])[:4])
        count = add_delay_line(m, look_up_byte(bytes(MASK_COUNTS), flip_count)[:7])
        start = add_delay_line(m, look_up_byte(bytes(MASK_STARTS), flip_count), 2)
        fraction = add_delay_line(m, draw[:16], 2, name="fraction")[::-1]
        scaled = add_delay_line(m, fraction * count)
        return add_delay_line(m, (start + scaled[16:])[:8], name="mask_index")


def _add_threefry(
    m: Module, keys: list[tuple[Value, Value]], left: Value, right: Value
) -> tuple[Value, Value]:
    step_count = 0

    def add_step(*values: Value) -> list[Value]:
        nonlocal step_count
        step_count += 1
        add_stage = add_delay_line if step_count % 2 else create_wire
        return [add_stage(m, value[:32], name="word") for value in values]

    for index, rotation in enumerate(ROTATIONS):
        if index % 4 == 0:
            left, right = add_step(left + keys[index // 4][0], right + keys[index // 4][1])
        total = create_wire(m, (left + right)[:32])
        left, right = add_step(total, right.rotate_left(rotation) ^ total)
    assert step_count == 2 * _ROUNDS_DELAY - 1
    return left, right
