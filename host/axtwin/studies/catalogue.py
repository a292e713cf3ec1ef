"""A table of multipliers with their errors and costs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate

from axtwin.common.lazy_types import DataFrame
from axtwin.multipliers import MultiplierSource, error_metrics
from axtwin.multipliers.loader import load_multipliers
from axtwin.report.data_frames import create_data_frame

_COLUMNS = {
    "name": ("multiplier", ""),
    "mae_percent": ("MAE %", ".4f"),
    "wce_percent": ("WCE %", ".4f"),
    "mre_percent": ("MRE %", ".2f"),
    "var_ed": ("Var-ED", ",.1f"),
    "rms_ed": ("RMS-ED", ",.2f"),
    "power_mw": ("power mW", ".3f"),
    "area_um2": ("area µm²", ".1f"),
    "operands": ("operands", ""),
    "activation_port": ("activation", ""),
    "layout": ("read as", ""),
}


@dataclass(frozen=True, repr=False)
class Catalogue:
    """A row for each multiplier, with the keys that ``axtwin multipliers --json`` prints."""

    rows: list[dict[str, Any]]

    def to_pandas(self) -> DataFrame:
        """Return a row for each multiplier."""
        return create_data_frame(self.rows)

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        return {"multipliers": self.rows}

    def __repr__(self) -> str:
        keys = [key for key in _COLUMNS if key != "layout" or any(row[key] for row in self.rows)]
        headers, formats = zip(*map(_COLUMNS.__getitem__, keys), strict=True)
        cells = [[row[key] for key in keys] for row in self.rows]
        return (
            f"{tabulate(cells, headers, floatfmt=formats, disable_numparse=[0])}\n\n"
            "Errors are computed over all 65,536 inputs. Power and area are EvoApproxLib's published figures."
        )


def list_multipliers(
    multipliers: Iterable[MultiplierSource] | None = None, operands: str | None = None
) -> Catalogue:
    """Compute each multiplier's error metrics over all 65,536 inputs, and list its power and area.

    Parameters
    ----------
    multipliers : iterable of MultiplierSource, optional
        By default the built-in ones.
    operands : {"magnitude", "offset", "sign-magnitude"}, optional
        How an unsigned circuit receives int8 values.

    Returns
    -------
    Catalogue

    Raises
    ------
    AxtwinError
        If a multiplier cannot be loaded.
    """
    keys = ("power_mw", "area_um2", "layout", "operands", "activation_port")
    rows = [
        {"name": multiplier.name, **asdict(error_metrics(multiplier))}
        | {key: getattr(multiplier, key) for key in keys}
        for multiplier in load_multipliers(multipliers, operands)
    ]
    return Catalogue(rows)
