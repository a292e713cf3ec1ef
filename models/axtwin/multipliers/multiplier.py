"""A multiplier: its product table, its operand mapping and its bit suppressor."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error

# A signed circuit takes the stored bytes. docs/arithmetic.md defines the mappings for an unsigned one.
Operands = Literal["signed", "offset", "sign-magnitude", "magnitude"]
UNSIGNED_OPERANDS: tuple[Operands, ...] = ("magnitude", "offset", "sign-magnitude")
# EvoApproxLib's figures for its exact circuits, mul8s_1KV6 and mul8u_1JFF.
SIGNED_BASELINE_MW = 0.425
UNSIGNED_BASELINE_MW = 0.391

BYTE_VALUES = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.int32)
_BIT_VALUES = BYTE_VALUES[1 << np.arange(8)]


@dataclass(frozen=True, repr=False)
class Multiplier:
    """An 8×8 multiplier followed by a bit suppressor. Create one with ``load_multiplier``.

    Equality compares only ``products``, ``operands`` and ``suppress``.

    Attributes
    ----------
    name : str
        The name shown in reports.
    products : bytes
        65,536 little-endian 16-bit products, indexed by activation byte and then by weight byte.
    operands : {"signed", "magnitude", "offset", "sign-magnitude"}
        How int8 values are mapped to the circuit's ports.
    suppress : int
        A 16-bit mask of the product bits to clear.
    layout : str or None
        A description of how the source table was indexed.
    power_mw, area_um2 : float or None
        The circuit's power in mW and area in µm², if known.
    baseline_mw : float or None
        The reference power for ``energy_saving``. None selects the exact circuit's.
    is_swapped : bool
        Whether the activation drives port B of the source.
    verilog : str or None
        The Verilog source, for fixed PEs.

    Raises
    ------
    AxtwinError
        If ``products`` has the wrong length, ``operands`` is unknown, or ``suppress`` exceeds 16 bits.
    """

    name: str = field(compare=False)
    products: bytes
    operands: Operands = "signed"
    suppress: int = 0
    layout: str | None = field(default=None, compare=False)
    power_mw: float | None = field(default=None, compare=False)
    area_um2: float | None = field(default=None, compare=False)
    baseline_mw: float | None = field(default=None, compare=False)
    is_swapped: bool = field(default=False, compare=False)
    verilog: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if len(self.products) != 2 * 256 * 256:
            raise AxtwinError(f"products must be 65,536 16-bit words, got {len(self.products):,} bytes")
        if self.operands not in get_args(Operands):
            raise make_choice_error("operand mapping", self.operands, get_args(Operands))
        if not 0 <= self.suppress <= 0xFFFF:
            raise AxtwinError(f"`suppress` must fit in 16 bits, got {self.suppress:#x}")

    @classmethod
    def from_mask(cls, name: str, rows: bytes) -> Multiplier:
        """Create a signed multiplier that omits some partial products.

        Parameters
        ----------
        name : str
            The name shown in reports.
        rows : bytes
            Eight bytes. Activation bit ``i`` is multiplied only by the weight bits set in ``rows[i]``.

        Returns
        -------
        Multiplier
            The multiplier.

        Raises
        ------
        AxtwinError
            If ``rows`` does not have 8 bytes.
        """
        if len(rows) != 8:
            raise AxtwinError(f"partial-product mask must have 8 bytes, got {len(rows)}")
        return cls(name, _compute_masked_products(rows))

    def __str__(self) -> str:
        label = self.name if self.operands in ("signed", "magnitude") else f"{self.name} ({self.operands})"
        return f"{label} + suppress {self.suppress:#06x}" if self.suppress else label

    def __repr__(self) -> str:
        return f"<Multiplier {self}>"

    @property
    def is_signed(self) -> bool:
        """Whether the circuit takes two's complement operands."""
        return self.operands == "signed"

    @property
    def is_exact(self) -> bool:
        """Whether every product is exact."""
        return self.rows == b"\xff" * 8 and not self.suppress

    @property
    def activation_port(self) -> str:
        """The source's port that the activation drives, "A" or "B". A table's rows are port A."""
        return "B" if self.is_swapped else "A"

    @property
    def energy_saving(self) -> float | None:
        """The fraction saved against ``baseline_mw`` or the exact circuit, or None without ``power_mw``."""
        default_mw = SIGNED_BASELINE_MW if self.is_signed else UNSIGNED_BASELINE_MW
        return None if self.power_mw is None else 1 - self.power_mw / (self.baseline_mw or default_mw)

    @property
    def outputs(self) -> NDArray[np.int32]:
        """The suppressor's outputs, indexed by the activation port's byte and the weight port's byte."""
        return self._compute_outputs(self.suppress)

    @cached_property
    def table(self) -> NDArray[np.int32]:
        """The read-only table ``T[a, w]`` of the products of int8 activation ``a`` and weight ``w``.

        Negative values are valid indices. With "magnitude" operands it assumes zero points of 0; see
        ``compute_table``.
        """
        table = self._build_table(self.suppress)
        table.flags.writeable = False
        return table

    def compute_table(self, input_zero_point: int, weight_zero_point: int) -> NDArray[np.int32]:
        """Compute ``table`` for a layer's zero points.

        Parameters
        ----------
        input_zero_point, weight_zero_point : int
            The layer's zero points. Only "magnitude" operands depend on them.

        Returns
        -------
        numpy.ndarray
            An int32 array of shape (256, 256). The layer's zero-point terms still apply to its sum.
        """
        if self.operands != "magnitude":
            return self.table
        inputs = BYTE_VALUES[:, None] - int(input_zero_point)
        weights = BYTE_VALUES - int(weight_zero_point)
        errors = _apply_signs(self.outputs, inputs, weights) - inputs * weights
        return np.asarray(errors + np.outer(BYTE_VALUES, BYTE_VALUES), np.int32)

    @cached_property
    def rows(self) -> bytes | None:
        """The partial-product mask that gives the unsuppressed products, or None. A mask runs fastest."""
        if self.suppress and not self.is_signed:
            return None
        if self.operands == "magnitude":  # zero points offset the operands, so only the exact mask matches
            is_exact = np.array_equal(self._words, np.outer(np.arange(256), np.arange(256)))
            return b"\xff" * 8 if is_exact else None
        table = self._build_table(0)
        bits = 1 << np.arange(8)
        rows = np.packbits(table[np.ix_(bits, bits)] != 0, axis=1, bitorder="little").tobytes()
        masked_products = np.frombuffer(_compute_masked_products(rows), "<i2")
        return rows if np.array_equal(table.ravel(), masked_products) else None

    def with_suppression(self, mask: int) -> Multiplier:
        """Add a bit suppressor after the multiplier, as in AxMult+.

        Parameters
        ----------
        mask : int
            The product bits to clear, in addition to ``suppress``.

        Returns
        -------
        Multiplier
            The multiplier with the combined mask.

        Raises
        ------
        AxtwinError
            If ``mask`` does not fit in 16 bits.
        """
        return replace(self, suppress=self.suppress | mask) if mask else self

    def swapped(self) -> Multiplier:
        """Exchange the ports of the activation and the weight.

        Returns
        -------
        Multiplier
            The same circuit with a transposed table.
        """
        name = self.name.removesuffix(" (swapped)") if self.is_swapped else f"{self.name} (swapped)"
        return replace(self, name=name, products=self._words.T.tobytes(), is_swapped=not self.is_swapped)

    @property
    def _words(self) -> NDArray[np.uint16]:
        return np.frombuffer(self.products, "<u2").reshape(256, 256)

    def _compute_outputs(self, suppress: int) -> NDArray[np.int32]:
        words = self._words & np.uint16(0xFFFF - suppress)
        return (words.view(np.int16) if self.is_signed else words).astype(np.int32)

    def _build_table(self, suppress: int) -> NDArray[np.int32]:
        outputs = self._compute_outputs(suppress)
        a = BYTE_VALUES[:, None]
        w = BYTE_VALUES
        if self.operands == "offset":
            outputs = outputs[a + 128, w + 128] - 128 * (a + w + 128)
        elif not self.is_signed:
            outputs = _apply_signs(outputs, a, w)
        return outputs.astype(np.int32)


def _apply_signs(outputs: NDArray[np.int32], inputs: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Look the magnitudes up in `outputs`, and negate where exactly one operand is negative."""
    return np.asarray(outputs[abs(inputs), abs(weights)] * np.where((inputs < 0) != (weights < 0), -1, 1))


def _compute_masked_products(rows: bytes) -> bytes:
    masked_weights = BYTE_VALUES[np.arange(256) & np.frombuffer(rows, np.uint8)[:, None]]
    activation_bits = (np.arange(256)[:, None] >> np.arange(8) & 1) * _BIT_VALUES
    return bytes((activation_bits @ masked_weights).astype("<i2").tobytes())
