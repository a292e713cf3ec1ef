"""The instruction fields that configure the approximate PEs and the fault injector."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.compiler.schedule import LayerTask
from axtwin.multipliers import Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES, UNSIGNED_OPERANDS
from axtwin.network import Arithmetic, Convolution, Faults
from axtwin.spec.circuit import OPERANDS, PeKind, compute_digest
from axtwin.spec.config import Config
from axtwin.spec.instructions import LOW_COLUMNS
from axtwin.spec.masks import find_mask_fields


@lru_cache(256)
def get_arithmetic_fields(multiplier: Multiplier, config: Config) -> dict[str, int]:
    """Return the instruction fields for `multiplier`. Raise if the PEs of `config` do not support it."""
    fields = {"suppress": multiplier.suppress}
    if multiplier.rows == b"\xff" * 8 and config.exact_multipliers:
        return fields
    if config.pe == PeKind.MASK:
        if (masks := find_mask_fields(multiplier.rows)) is None:
            raise AxtwinError(
                f"the accelerator cannot run {multiplier}: its mask PEs can omit only entire operand bits "
                f"and the lowest {LOW_COLUMNS} columns of partial products. `pe='table'` and the emulator "
                "run any multiplier"
            )
        return fields | masks
    if config.circuit and config.circuit.digest != compute_digest(multiplier):
        for operands in UNSIGNED_OPERANDS:
            if config.circuit.digest == compute_digest(replace(multiplier, operands=operands)):
                raise AxtwinError(
                    f"the accelerator's PEs give {multiplier.name} {operands} operands, not "
                    f"{multiplier.operands}. Pass `operands={operands!r}`, or generate the accelerator again"
                )
        if multiplier.rows == b"\xff" * 8:
            raise AxtwinError(
                "the accelerator's PEs have no exact multipliers, so the plan must give their circuit to "
                "every convolution and dense layer. Otherwise generate it with `exact_multipliers=True`"
            )
        raise AxtwinError(
            f"the accelerator cannot run {multiplier}: its PEs are fixed as another circuit. "
            "Generate it with this one, or with `pe='table'`"
        )
    return fields | {"use_circuit": 1, "operands": OPERANDS.index(multiplier.operands)}


def get_fault_fields(faults: Faults, task: LayerTask, first_image: int = 0) -> dict[str, int]:
    """Return the injector's fields, except `fault_image`, for `task` from the group's `first_image`."""
    channels = task.layer.output.shape[2]
    first_weight = task.first_input * channels + task.first_output % channels
    target = task.fields["target"] + first_image * task.fields["target_plane"]
    output_offset = (task.first_output - target) % 2**32
    return {
        "fault_bits": faults.mask,
        "flip_weights": faults.targets_weights,
        "fault_key": _pack_words(faults.derive_key(task.layer.name)),
        "fault_thresholds": _pack_words(faults.thresholds),
        "fault_element": first_weight if faults.targets_weights else output_offset,
        "fault_step": channels,
    }


def _pack_words(words: tuple[int, ...]) -> int:
    return sum(word << 32 * index for index, word in enumerate(words))


def needs_table(multiplier: Multiplier, config: Config) -> bool:
    return config.pe == PeKind.TABLE and "use_circuit" in get_arithmetic_fields(multiplier, config)


def find_table_rows(layer: Convolution, arithmetic: Arithmetic) -> range:
    """Return the rows of the product table that `layer` can use. A weight of 0 pads its tiles."""
    low, high = min(int(layer.weights.min()), 0), max(int(layer.weights.max()), 0)
    if arithmetic.faults and arithmetic.flips_weights:
        flipped_bits = (1 << arithmetic.faults.mask.bit_length()) - 1
        low = ((low + 128) & ~flipped_bits) - 128
        high = ((high + 128) | flipped_bits) - 128
    if arithmetic.multiplier.operands != "magnitude":
        return range(low + 128, high + 129)
    zero_points = [0] if layer.weight_zero_points is None else layer.weight_zero_points.tolist()
    return range(
        max(0, min(zero_points) - high, low - max(zero_points)),
        max(high - min(zero_points), max(zero_points) - low) + 1,
    )


def encode_product_table(multiplier: Multiplier) -> bytes:
    """Serialise the circuit's 16-bit outputs as [weight][activation].

    The indices are the weight plus 128 and the activation's byte, or the magnitudes for `magnitude` operands.
    """
    ports = {"offset": BYTE_VALUES + 128, "sign-magnitude": abs(BYTE_VALUES)}
    port = ports.get(multiplier.operands, BYTE_VALUES)
    weight_port = port if multiplier.operands == "magnitude" else np.roll(port, 128)
    return replace(multiplier, suppress=0).outputs[np.ix_(port, weight_port)].T.astype("<u2").tobytes()
