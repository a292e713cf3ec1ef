"""The result of `vectors`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from tabulate import tabulate

from axtwin.common.atomic_write import FileContents
from axtwin.network import Plan
from axtwin.network.network import format_shape
from axtwin.report.html import Page
from axtwin.spec.circuit import OPERANDS
from axtwin.studies.common.provenance import Provenance
from axtwin.studies.common.result import StudyResult

_CHUNK_VALUES = 2**20
_OUTPUT_AXES = "image, row, column, channel"
_AXES = {
    **dict.fromkeys(("inputs", "sums", "expected", "expected_exact"), _OUTPUT_AXES),
    "weights": "output channel, row, column, input channel",
    "products": "activation operand, weight operand",
}


@dataclass(frozen=True, repr=False)
class LayerVectors(StudyResult):
    """One layer's test vectors.

    Attributes
    ----------
    plan : Plan
        The arithmetic, for a network that has only this layer.
    arrays : dict of str to numpy.ndarray
        The contents of each ``.hex`` file, by its name without the suffix.
    warnings : tuple of str
        Signs of wrong preprocessing.
    """

    plan: Plan
    arrays: dict[str, NDArray[Any]]
    warnings: tuple[str, ...]
    _provenance: Provenance

    @property
    def parameters(self) -> dict[str, int]:
        """The constants in ``parameters.vh``."""
        source = self.plan.network.input
        (layer,) = self.plan.network.weighted_layers
        window = layer.window
        groups = {
            "IMAGE_COUNT": [len(self.arrays["inputs"])],
            "INPUT_HEIGHT INPUT_WIDTH INPUT_CHANNELS INPUT_ZERO_POINT": [*source.shape, source.zero_point],
            "OUTPUT_HEIGHT OUTPUT_WIDTH OUTPUT_CHANNELS": layer.output.shape,
            "OUTPUT_ZERO_POINT OUTPUT_MIN OUTPUT_MAX": [layer.output.zero_point, *layer.limits],
            "KERNEL_HEIGHT KERNEL_WIDTH GROUPS": [*window.size, layer.groups],
            "STRIDE_Y STRIDE_X DILATION_Y DILATION_X": [*window.stride, *window.dilation],
            "PADDING_TOP PADDING_BOTTOM PADDING_LEFT PADDING_RIGHT": window.padding,
            "ROUNDS_TWICE OUTPUT_BITS": [layer.rescale.rounds_twice, self.plan[layer].bits],
            "OPERANDS": [OPERANDS.index(self.plan[layer].multiplier.operands)],
        }
        return {
            name: int(value)
            for names, values in groups.items()
            for name, value in zip(names.split(), values, strict=True)
        }

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        ((layer, arithmetic),) = self.plan.summary().items()
        files = {
            f"{name}.hex": {
                "type": values.dtype.name,
                "shape": values.shape,
                "axes": _AXES.get(name, "output channel"),
            }
            for name, values in self.arrays.items()
        }
        return {
            "layer": layer,
            **arithmetic,
            "files": files,
            "parameters": self.parameters,
            "warnings": self.warnings,
            "record": self._provenance.summary(),
        }

    def _format_title(self) -> str:
        ((layer, arithmetic),) = self.plan.layers.items()
        return f"Test vectors for {layer} of {self.plan.network.name}, with {arithmetic}"

    def _tabulate_files(self) -> list[list[str]]:
        files = self.summary()["files"].items()
        rows = ([name, file["type"], format_shape(file["shape"]), file["axes"]] for name, file in files)
        return [["file", "type", "shape", "axes"], *rows]

    def _get_page(self) -> Page:
        context = {"summary": self.summary(), "files": self._tabulate_files()}
        return Page("studies/vectors/report.html", self._format_title(), context)

    def _encode_files(self) -> FileContents:
        lines = (f"localparam integer {name} = {value};\n" for name, value in self.parameters.items())
        files = {f"{name}.hex": _encode_hex(values) for name, values in self.arrays.items()}
        return {"parameters.vh": "".join(lines).encode(), **files, **self._provenance.files}

    def __repr__(self) -> str:
        return (
            f"{self._format_title()}\n\n{tabulate(self._tabulate_files(), 'firstrow', disable_numparse=True)}"
        )


def _encode_hex(values: NDArray[Any]) -> Iterator[bytes]:
    """Yield one two's complement value on each line, in row-major order."""
    words = values.astype(values.dtype.newbyteorder(">"), "C").ravel()
    for start in range(0, len(words), _CHUNK_VALUES):
        yield (words[start : start + _CHUNK_VALUES].tobytes().hex("\n", words.itemsize) + "\n").encode()
