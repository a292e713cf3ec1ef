"""A harness for a block's properties, and their unbounded proof."""

from unittest import mock

from amaranth.hdl import Cat, ClockDomain, ClockSignal, Const, DomainRenamer, Fragment, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from axtwin.common.yosys import run_yosys
from axtwin.gateware.primitives import Queue
from axtwin.synthesis.export import to_rtlil

TIMEOUT_SECONDS = 240


class ProofHarness(wiring.Component):
    """Wraps `block` with every input unconstrained, starting from its initial state.

    `add_properties(harness)` fills `assumptions`, `assertions` and `covers`. The covers must be reachable,
    which shows that the assumptions do not make the proof vacuous.
    """

    def __init__(self, block, add_properties):
        self.block = block
        self.queues = []
        self.m = Module()
        self.assumptions = []
        self.assertions = []
        self.covers = []
        original_init = Queue.__init__

        def record_queue(queue, *arguments):
            original_init(queue, *arguments)
            self.queues.append(queue)

        with mock.patch.object(Queue, "__init__", record_queue):
            has_clock = hasattr(block, "aclk")
            self.m.submodules.block = Fragment.get(
                DomainRenamer("block")(block) if has_clock else block, None
            )
        self._free_inputs = [
            Value.cast(value)
            for path, member, value in block.signature.flatten(block)
            if member.flow == In
            and isinstance(Value.cast(value), Signal)
            and path[0] not in ("aclk", "aresetn")
        ]
        if has_clock:
            self.m.d.comb += [block.aclk.eq(ClockSignal()), block.aresetn.eq(1)]
        add_properties(self)
        super().__init__(
            {"clock": In(1), "free": In(len(Cat(self._free_inputs))), "violated": Out(1), "covered": Out(1)}
        )

    def add_free_input(self, bits=1):
        """Return an unconstrained value, which may change in each cycle."""
        self._free_inputs.append(Signal(bits))
        return self._free_inputs[-1]

    def add_register(self, value):
        register = Signal(len(Value.cast(value)))
        self.m.d.sync += register.eq(value)
        return register

    def add_counter(self, max_count, up, down):
        counter = Signal(range(max_count + 2))
        self.m.d.sync += counter.eq(counter + up - down)
        return counter

    def is_stable(self, valid, ready, *payload):
        """Return the property that `valid` and `payload` are stable until the handshake."""
        return ~self.add_register(valid & ~ready) | (
            valid & (Cat(payload) == self.add_register(Cat(payload)))
        )

    def is_channel_stable(self, port, prefix):
        fields = [
            getattr(port, name)
            for name in port.signature.members
            if name.startswith(prefix) and name not in (prefix + "valid", prefix + "ready")
        ]
        return self.is_stable(getattr(port, prefix + "valid"), getattr(port, prefix + "ready"), *fields)

    def is_bounded(self, cycles, waiting):
        """Return the property that `waiting` is high for at most `cycles` consecutive cycles."""
        wait_cycles = Signal(range(cycles + 2))
        self.m.d.sync += wait_cycles.eq((wait_cycles + 1) * waiting)
        return wait_cycles <= cycles

    def elaborate(self, platform):
        m = self.m
        was_assumed = Signal(init=1)
        m.domains.sync = domain = ClockDomain(reset_less=True)
        m.d.comb += domain.clk.eq(self.clock)
        is_assumed = was_assumed & Cat(Const(1), self.assumptions).all()
        m.d.sync += was_assumed.eq(is_assumed)
        m.d.comb += [
            Cat(self._free_inputs).eq(self.free),
            self.violated.eq(is_assumed & ~Cat(self.assertions).all()),
            self.covered.eq(is_assumed & Cat(self.covers).all()),
        ]
        return m


def run_proof(harness, directory, abstract_memories=False, has_lemmas=False):
    """Return whether an assertion can fail and whether the covers are reachable. Raise if undecided.

    With `abstract_memories`, memories and multipliers give unconstrained values, which makes a proof
    stronger. With `has_lemmas`, the assertions go to an engine that also has induction and decision diagrams.
    """
    (directory / "design.il").write_text(to_rtlil(harness, "top"))
    commands = ["read_rtlil design.il", "proc", "flatten -noscopeinfo"]
    commands += [
        "opt_clean",
        "memory_collect",
        *["cutpoint t:$mem_v2 t:$mul"] * abstract_memories,
        "memory_map",
    ]
    commands += ["techmap", "opt_expr", "dffunmap", "aigmap", "opt_clean", "setundef -undriven -anyseq"]
    script = []
    for name, other in (("violated", "covered"), ("covered", "violated")):
        commands += [
            "design -push-copy",
            f"delete -output w:{other}",
            f"write_aiger -zinit {name}.aig",
            "design -pop",
        ]
        engine = "scorr -F 3 -C 100000; dprove" if has_lemmas and name == "violated" else "pdr"
        script += [f"read_aiger {name}.aig; scleanup; {engine} -T {TIMEOUT_SECONDS}; write_status {name}"]
    # Yosys's ABC pass runs any script, provided that it receives some logic and returns it.
    (directory / "proof.abc").write_text(
        "\n".join(["write_blif saved.blif", *script, "read_blif saved.blif; strash; map\n"])
    )
    (directory / "dummy.v").write_text("module dummy(input a, b, output y); assign y = a & b; endmodule")
    run_yosys(
        [*commands, "design -reset", "read_verilog dummy.v", "techmap", "abc -script proof.abc"], directory
    )
    verdicts = [(directory / name).read_text().split()[0] for name in ("violated", "covered")]
    assert set(verdicts) <= {"snl_SAT", "snl_UNSAT"}, f"undecided after {TIMEOUT_SECONDS} s: {verdicts}"
    return tuple(verdict == "snl_SAT" for verdict in verdicts)
