"""AXI master signatures, with the signal names from which Vivado infers interfaces."""

from __future__ import annotations

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

OKAY = 0


def _make_channel(prefix: str, flow: wiring.Flow, **fields: int) -> dict[str, wiring.Member]:
    members = {name: flow(bits) for name, bits in fields.items()} | {
        "valid": flow(1),
        "ready": flow.flip()(1),
    }
    return {prefix + name: member for name, member in members.items()}


def make_axi_stream(data_bits: int) -> wiring.Signature:
    return wiring.Signature(_make_channel("t", Out, data=data_bits, keep=data_bits // 8, last=1))


def make_axi_lite(address_bits: int) -> wiring.Signature:
    return wiring.Signature(
        _make_channel("aw", Out, addr=address_bits, prot=3)
        | _make_channel("w", Out, data=32, strb=4)
        | _make_channel("b", In, resp=2)
        | _make_channel("ar", Out, addr=address_bits, prot=3)
        | _make_channel("r", In, data=32, resp=2)
    )


def make_axi_full(data_bits: int) -> wiring.Signature:
    address = {"id": 2, "addr": 32, "len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4, "prot": 3}
    return wiring.Signature(
        _make_channel("aw", Out, **address)
        | _make_channel("w", Out, data=data_bits, strb=data_bits // 8, last=1)
        | _make_channel("b", In, id=2, resp=2)
        | _make_channel("ar", Out, **address)
        | _make_channel("r", In, id=2, data=data_bits, resp=2, last=1)
    )
