"""Recording the compiled RTL as a VCD file, and its signal layout for GTKWave."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from vcd.gtkw import GTKWSave

from axtwin.rtl.transport import SimulatedTransport
from axtwin.spec.config import Config
from axtwin.spec.overlay import TOP

_ALL_LAYERS = 0xFFFF


class RecordingTransport(SimulatedTransport):
    """Writes every cycle to `file`, or only those in which the layer at `layer_index` runs."""

    has_probes = True

    def __init__(self, config: Config, file: BinaryIO, layer_index: int | None = None):
        super().__init__(config)
        self._file = file
        self.call_harness("open_waveform", _ALL_LAYERS if layer_index is None else layer_index)

    def queue_layers(self, layer_indices: Iterable[int]) -> None:
        """Label the next LAYER instructions. The hardware does not know their layers."""
        for index in layer_indices:
            self.call_harness("queue_layer", index)

    def call_harness(self, name: str, *arguments: int) -> int:
        result = super().call_harness(name, *arguments)
        self._file.write(self._functions["get_waveform_text"](self._board))
        self._functions["clear_waveform_text"](self._board)
        return result


def encode_gtkwave_layout(vcd_name: str, header: str, config: Config) -> bytes:
    """Return a GTKWave save file that follows the data through the accelerator. `header` gives the widths."""
    widths = dict(_iter_widths(header))
    last = config.array - 1
    pe_signals = ("active_weight", "activation_out", "product", "sum_out")
    groups = {
        "control": ["aclk", "layer_index", "sequencer.state", "sequencer.running", "scheduler.state"],
        "input stream": ["s_axis_tvalid", "s_axis_tready", "s_axis_tdata"],
        "DRAM reads": ["m_axi_arvalid", "m_axi_araddr", "m_axi_rvalid", "m_axi_rready"],
        "array": [
            *(f"array.{name}" for name in ("weights_valid", "weights_ready", "swap")),
            *(f"walker.{name}" for name in ("step_valid", "weights_stall", "results_stall")),
            *(f"array.{name}_0_{lane}" for name in ("vector", "sums") for lane in config.lane_names),
        ],
        **{
            f"{kind} PE {last},0": [f"array.{kind}_{last}_0.{name}" for name in pe_signals]
            for kind in ("exact", "approximate")[-config.lanes :]
        },
        "outputs": [
            f"outputs.write_{name}"
            for name in ("count", "address", *(f"cells_0_{lane}" for lane in config.lane_names))
        ],
        "output stream": ["m_axis_tvalid", "m_axis_tready", "m_axis_tlast", "m_axis_tdata"],
    }
    layout = GTKWSave(text := io.StringIO())
    layout.dumpfile(vcd_name, abspath=False)
    layout.signals_width(260)
    layout.treeopen(TOP)
    for title, names in groups.items():
        with layout.group(title):
            for name in names:
                width = widths[f"{TOP}.{name}"]
                layout.trace(
                    f"{TOP}.{name}" + f"[{width - 1}:0]" * (width > 1),
                    alias=name if name.endswith("state") else None,
                    datafmt=_select_format(name),
                )
    return text.getvalue().encode()


def _select_format(name: str) -> str:
    if name.endswith("state"):
        return "ascii"
    if name.endswith(("data", "addr")):
        return "hex"
    return (
        "signed" if name.startswith("array.") or name.endswith(("golden", "shadow", "layer_index")) else "dec"
    )


def _iter_widths(header: str) -> Iterator[tuple[str, int]]:
    scope: list[str] = []
    for keyword, *words in map(str.split, filter(None, header.splitlines())):
        if keyword == "$scope":
            scope.append(words[1])
        elif keyword == "$upscope":
            scope.pop()
        elif keyword == "$var":
            yield ".".join([*scope, words[3]]), int(words[1])
