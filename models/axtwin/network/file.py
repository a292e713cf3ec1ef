"""The `.axt` format: a zip of `.npy` arrays with the network's structure as JSON. It contains no code."""

from __future__ import annotations

import hashlib
import io
import json
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from axtwin.common.arrays import get_uncompressed_sizes, open_npz
from axtwin.common.atomic_write import replace_atomically
from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.network.elementwise import Add, Lookup, Multiply
from axtwin.network.layers import AveragePool, Convolution, Dense, MaxPool, Mean, Tensor
from axtwin.network.movement import Concatenate, Constant, Rearrange
from axtwin.network.network import Network
from axtwin.network.preprocessing import Preprocessing
from axtwin.network.rescale import Rescale
from axtwin.network.window import Window

FORMAT_VERSION = 2
_ZIP64_VERSION = 45
_UNIX_SYSTEM = 3
_CENTRAL_HEADER_BYTES = 46
_VERSION_2_FIELDS = ("float_agreement", "agreement_image_count", "real_threshold")
MAX_FILE_BYTES = 2**31
_MAX_HEADER_BYTES = 2**24

# The stored name of each type, with its class and its stored fields in file order. Changing a string
# changes the format and every network's hash. Each field name must also be an attribute of the class.
_LAYER = ("name", "inputs", "output", "limits")
_CONVOLUTION = (*_LAYER, "window", "weights", "bias", "rescale", "groups", "weight_zero_points")
SCHEMA: dict[str, tuple[type, tuple[str, ...]]] = {
    "Network": (Network, ("name", "input", "layers", "preprocessing", *_VERSION_2_FIELDS)),
    "Preprocessing": (Preprocessing, ("divide", "mean", "std", "always_divides")),
    "Tensor": (Tensor, ("shape", "scale", "zero_point")),
    "Window": (Window, ("size", "stride", "dilation", "padding")),
    "Rescale": (Rescale, ("multiplier", "shift", "rounds_twice")),
    "Convolution": (Convolution, _CONVOLUTION),
    "Dense": (Dense, _CONVOLUTION),
    "MaxPool": (MaxPool, (*_LAYER, "window")),
    "AveragePool": (AveragePool, (*_LAYER, "window", "origin")),
    "Mean": (Mean, (*_LAYER, "window", "rescale")),
    "Add": (Add, (*_LAYER, "rescale", "left", "right", "subtracts")),
    "Multiply": (Multiply, (*_LAYER, "rescale")),
    "Lookup": (Lookup, (*_LAYER, "tables")),
    "Constant": (Constant, (*_LAYER, "values")),
    "Concatenate": (Concatenate, (*_LAYER, "axis")),
    "Rearrange": (Rearrange, (*_LAYER, "offsets", "fill")),
}
_TYPE_NAMES = {cls: name for name, (cls, _) in SCHEMA.items()}
_get_type_hints = cache(get_type_hints)


def save_network(network: Network, path: PathLike) -> None:
    """Save a network as an ``.axt`` file, atomically.

    Parameters
    ----------
    network : Network
        The network to save.
    path : str or path
        The file to write. Missing directories are created.

    Raises
    ------
    AxtwinError
        If the file cannot be written.
    """
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_network(network))


def hash_network(network: Network) -> str:
    """Return the SHA-256 of the network's `.axt` file, which every report shows."""
    return hashlib.sha256(encode_network(network)).hexdigest()


def encode_network(network: Network) -> bytes:
    """Return the `.axt` file. Use version 1 unless a version 2 field is needed, so that hashes are stable."""
    has_threshold = network.output_count == 1 and network.real_threshold is not None
    if not (has_threshold or network.float_agreement is not None or network.preprocessing.always_divides):
        return _normalise_zip_headers(encode_identity(network))
    arrays: dict[str, Any] = {}
    return _normalise_zip_headers(_pack_archive(FORMAT_VERSION, _encode(network, arrays), arrays))


def _normalise_zip_headers(content: bytes) -> bytes:
    """Write the ZIP64 header fields as Python 3.11.4 and later do, so that a board gives the same hash."""
    patched = bytearray(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entry_offset = archive.start_dir
        for member in archive.infolist():
            struct.pack_into("<B", patched, member.header_offset + 4, _ZIP64_VERSION)
            struct.pack_into(
                "<ii", patched, member.header_offset + 18, -1, -1
            )  # sizes are in the extra field
            struct.pack_into("<BBB", patched, entry_offset + 4, _ZIP64_VERSION, _UNIX_SYSTEM, _ZIP64_VERSION)
            entry_offset += _CENTRAL_HEADER_BYTES + len(member.filename) + len(member.extra)
    return bytes(patched)


def encode_identity(network: Network) -> bytes:
    """Return the bytes that identify `network` in stored campaigns: its file in format version 1."""
    arrays: dict[str, Any] = {}
    fields = {key: value for key, value in _encode(network, arrays).items() if key not in _VERSION_2_FIELDS}
    fields["preprocessing"] = {key: fields["preprocessing"][key] for key in ("type", "divide", "mean", "std")}
    return _pack_archive(1, fields, arrays)


def _pack_archive(version: int, fields: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    header = json.dumps({"version": version, "network": fields})
    content = io.BytesIO()
    np.savez(content, header=np.frombuffer(header.encode(), np.uint8), **arrays)
    return content.getvalue()


def read_network(path: PathLike) -> Network:
    with wrap_read_errors(path, "an .axt file"), open_npz(path) as arrays:
        sizes = get_uncompressed_sizes(arrays)
        if sum(sizes.values()) > MAX_FILE_BYTES:
            raise AxtwinError(f"archive decompresses to more than {MAX_FILE_BYTES >> 30} GiB")
        if sizes.get("header", 0) > _MAX_HEADER_BYTES:
            raise AxtwinError(f"header is larger than {_MAX_HEADER_BYTES >> 20} MiB")
        header = json.loads(arrays["header"].tobytes())
        if header["version"] > FORMAT_VERSION:
            raise AxtwinError(f"format version {header['version']} requires a newer axtwin")
        network = _decode(header["network"], cache(arrays.__getitem__))
        if not isinstance(network, Network):
            raise AxtwinError(f"header must describe a Network, got {type(network).__name__}")
        return network


def _encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    if type_name := _TYPE_NAMES.get(type(value)):
        fields = {key: _encode(getattr(value, key), arrays) for key in SCHEMA[type_name][1]}
        return {"type": type_name} | fields
    if isinstance(value, np.ndarray):
        key = f"array{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, read_array: Callable[[str], NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, read_array) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return read_array(value["array"])
    if value["type"] not in SCHEMA:
        raise make_choice_error("type", value["type"], SCHEMA)
    cls, field_names = SCHEMA[value["type"]]
    fields = {key: _decode(value[key], read_array) for key in value if key != "type"}
    for name, field in fields.items():
        if name not in field_names or not _matches_type(field, _get_type_hints(cls)[name]):
            raise AxtwinError(f"invalid {value['type']}.{name}: {str(field)[:40]}")
    return cls(**fields)


def _matches_type(value: Any, hint: Any) -> bool:
    """Check `value` against the annotation `hint`. Each class's own validation assumes correct types."""
    origin = get_origin(hint) or hint
    arguments = get_args(hint)
    if origin in (Union, UnionType):
        return any(_matches_type(value, argument) for argument in arguments)
    if origin is tuple and isinstance(value, tuple):
        arguments = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(arguments) and all(map(_matches_type, value, arguments))
    if origin in (int, float):
        return type(value) in (int, origin) and abs(value) < 2**128
    return isinstance(value, np.ndarray if origin is NDArray else origin)
