"""The rtl backend with a waveform."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import check_writable, replace_atomically, write_files
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.compiler import Program
from axtwin.compiler.timing import list_task_runs, predict_cycles
from axtwin.driver import Driver
from axtwin.network import Backend, Batch, BatchOutputs, Plan
from axtwin.network.plan import LayerKey
from axtwin.spec.config import Config
from axtwin.synthesis.export import require_hardware_tools

MAX_WAVEFORM_BYTES = 10**10
_BYTES_PER_CYCLE = (1500, 100)  # approximately: a constant, and for each pair of PEs


class _RecordingDriver(Driver):
    _transport: Any

    def _submit_batch(self, batch: Batch) -> Iterator[BatchOutputs]:
        """Label the LAYER instructions of `batch`, which has no statistics and fits one packet."""
        program = self._program.get_variant(has_statistics=False)
        for step in program.iter_steps(len(batch.images)):
            if layer := step.operation.layer:
                instruction_count = len(list_task_runs(program, batch.plan, step, 0, {}))
                self._transport.queue_layers([self.network.layers.index(layer)] * instruction_count)
        return super()._submit_batch(batch)


@contextmanager
def open_recording_backend(
    plan: Plan, config: Config, image_count: int, path: PathLike, layer_key: LayerKey | None
) -> Iterator[Backend]:
    """Yield a backend for `image_count` images. On leaving, write the VCD file `path` and its layout."""
    path = Path(path)
    network = plan.network
    if path.suffix.lower() != ".vcd":
        raise AxtwinError(f"`waveform` must be a .vcd file, got {path}")
    check_writable(layout_path := path.with_suffix(".gtkw"))
    layer = None if layer_key is None else network.get_layer(layer_key)
    prediction = predict_cycles(Program(network, config), plan, image_count, errors=False)
    cycles = prediction.cycles if layer is None else prediction.layers[layer.name]
    if not cycles:
        raise AxtwinError(f"`waveform_layer` {layer_key!r} is a constant, which takes no cycle")
    if (size := cycles * (_BYTES_PER_CYCLE[0] + _BYTES_PER_CYCLE[1] * config.array**2)) > MAX_WAVEFORM_BYTES:
        raise AxtwinError(
            f"a waveform of {cycles:,} cycles would take about {size / 1e9:,.0f} GB, and the limit is "
            f"{MAX_WAVEFORM_BYTES / 1e9:.0f} GB. Record less with `limit=1` or `waveform_layer`"
        )
    require_hardware_tools()
    from axtwin.rtl.waveform import RecordingTransport, encode_gtkwave_layout

    with replace_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            names = json.dumps(dict(enumerate(item.name for item in network.layers))).replace("$", "\\u0024")
            file.write(f"$comment\nlayer_index: {names}\n$end\n".encode())
            transport = RecordingTransport(config, file, network.layers.index(layer) if layer else None)
            with _RecordingDriver(network, transport) as backend:
                yield backend
        with temporary_path.open(encoding="ascii") as lines:
            header = "".join(itertools.takewhile(lambda line: not line.startswith("$enddefinitions"), lines))
    if not layout_path.exists():  # it may have the user's own selection of signals
        write_files({layout_path: encode_gtkwave_layout(path.name, header, config)})
