"""Typed records for campaign.json. Each field names its JSON key, and keys are written in field order."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

import json
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

import numpy as np

_get_type_hints = cache(get_type_hints)


def stored_as(key: str, default: Any = MISSING, is_optional: bool = False) -> Any:
    """Declare a field. `default` is its value if `key` is absent. An optional key is omitted for None."""
    return field(default=None if is_optional else default, metadata={"key": key, "is_optional": is_optional})


def encode_record(record: Any) -> Any:
    """Return `record` as JSON would load it. Options from a notebook are often NumPy scalars."""

    def encode_object(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        items = ((item.metadata, getattr(value, item.name)) for item in fields(value))
        return {spec["key"]: item for spec, item in items if item is not None or not spec["is_optional"]}

    return json.loads(json.dumps(record, default=encode_object))


def decode_record(hint: Any, value: Any) -> Any:
    """Convert a JSON value to the type `hint`: a record, a list or dict of records, or a JSON type."""
    if isinstance(hint, type) and is_dataclass(hint):
        hints = _get_type_hints(hint)
        keys = {item.name: item.metadata["key"] for item in fields(hint) if item.metadata["key"] in value}
        return hint(**{name: decode_record(hints[name], value[key]) for name, key in keys.items()})
    if not is_dataclass(item_type := (get_args(hint) or [None])[-1]):
        return value
    if isinstance(value, dict):
        return {key: decode_record(item_type, item) for key, item in value.items()}
    return [decode_record(item_type, item) for item in value]


@dataclass(frozen=True)
class PreprocessingRecord:
    divide: float = stored_as("divide")
    mean: list[float] = stored_as("mean")
    std: list[float] = stored_as("std")
    always_divides: bool = stored_as("always_divides", False)


@dataclass(frozen=True, kw_only=True)
class WorkloadRecord:
    """A network and its images. Format version 1 has no command, network hash or agreement."""

    identity: dict[str, Any] = stored_as("identity")  # the hashes and options that determine the results
    axtwin_version: str = stored_as("axtwin")
    network_name: str = stored_as("network")
    arithmetic: str = stored_as("arithmetic")
    preprocessing: PreprocessingRecord = stored_as("preprocessing")
    command: str | None = stored_as("command", is_optional=True)
    network_sha256: str | None = stored_as("network_sha256", is_optional=True)
    float_agreement: float | None = stored_as("float_agreement", None)
    agreement_image_count: int | None = stored_as("agreement_image_count", is_optional=True)
    data_name: str = stored_as("data")
    first_image: int = stored_as("first_image")
    warnings: list[str] = stored_as("warnings")
    class_count: int = stored_as("classes")
    golden_predictions: list[int] = stored_as("predictions")
    labels: list[int] | None = stored_as("labels")
