"""Mapping the names of class directories to a network's outputs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError
from axtwin.common.files import MAX_JSON_BYTES, PathLike, check_file_size, wrap_read_errors
from axtwin.common.tables import parse_integer, read_table
from axtwin.datasets.dataset import Dataset
from axtwin.datasets.image_files import ImageFileDataset

ClassesSource = PathLike | Mapping[Any, Any] | Iterable[str]
_SEPARATORS = re.compile(r"\s*[,;:|\t]\s*|\s+")
_COLUMNS = {"name": ("classname", "directory", "folder", "class"), "index": ("classindex", "classid", "id")}
_HEADERS = {"class", "classes", "name", "names", "class name", "label", "labels", "directory", "folder"}
_MAX_LISTED_NAMES = 5


def assign_labels(dataset: Dataset, class_count: int | None, classes: ClassesSource | None = None) -> Dataset:
    """Return `dataset` with its class directories labelled for a network of `class_count` classes."""
    if not isinstance(dataset, ImageFileDataset) or dataset.directories is None:
        if classes is not None:
            raise AxtwinError(f"`classes` requires class directories, but {dataset.name} has none")
        return dataset
    directories = dataset.directories
    names = directories.occupied_names
    if classes is not None:
        return dataset.with_labels(_match_names(names, read_classes(classes, class_count)))
    if directories.is_numbered or class_count in (None, len(names)):
        return dataset
    if len(directories.names) == class_count:  # the empty directories are classes without images
        return dataset.with_labels({name: index for index, name in enumerate(directories.names)})
    raise AxtwinError(
        f"{dataset.name} has {len(names):,} class directories ({_format_names(names)}), but the network has "
        f"{class_count:,} classes. Set `classes` to a file with one class name per line, in output order"
    )


def read_classes(source: ClassesSource, class_count: int | None = None) -> dict[str, int]:
    """Return each name's index, from names in the order of the outputs, or from pairs of name and index."""
    if not isinstance(source, str | os.PathLike):
        return _index_entries(source, class_count)
    with wrap_read_errors(source, "a list of classes"):
        check_file_size(source, MAX_JSON_BYTES)
        text = Path(source).read_text("utf-8-sig")
        if Path(source).suffix.lower() == ".json":
            return _index_entries(json.loads(text), class_count)
        if not any(map(_is_header, text.splitlines())):
            return _index_entries(_parse_lines(text), class_count)
    rows = read_table(source, "classes", _COLUMNS, list(_COLUMNS), tuple)
    return _index_entries({name: parse_integer(index) for name, index in rows}, class_count)


def _is_header(line: str) -> bool:
    cells = {re.sub(r'["_-]', "", cell.lower()) for cell in _SEPARATORS.split(line)}
    return all(cells & {name, *synonyms} for name, synonyms in _COLUMNS.items())


def _parse_lines(text: str) -> list[str] | dict[str, int]:
    """Parse (name, index) pairs if all lines after the title start or end with an index, or else names."""
    lines = list(filter(None, (line.replace('"', "").strip(" \t,;|") for line in text.splitlines())))
    for index_position in (0, -1):
        pairs = [_split_pair(line, index_position) for line in lines]
        start = next((number for number, pair in enumerate(pairs) if pair), len(pairs))
        rows = [pair for pair in pairs[start:] if pair]
        # A list of names may end with a few such as "speed limit 30", whose numbers are not indices.
        if len(dict(rows)) == len(pairs) - start >= max(start, 1):
            if all(name.isdecimal() for name, _ in rows):
                raise AxtwinError("both columns hold numbers; add the header name,index or index,name")
            return dict(rows)
    return lines[1:] if lines and lines[0].lower().replace("_", " ") in _HEADERS else lines


def _split_pair(line: str, index_position: int) -> tuple[str, int] | None:
    separators = list(_SEPARATORS.finditer(line))
    if not separators:
        return None
    separator = separators[index_position]
    parts = [line[: separator.start()], line[separator.end() :]]
    index = parse_integer(parts.pop(index_position))
    return None if index is None else (parts[0], index)


def _index_entries(entries: Any, class_count: int | None) -> dict[str, int]:
    if not isinstance(entries, Mapping):
        entries = dict(enumerate(map(str, entries)))
        if class_count not in (None, len(entries)):
            raise AxtwinError(f"`classes` lists {len(entries):,} names, but the network has {class_count:,}")
    indices: dict[str, int] = {}
    for key, value in entries.items():
        is_by_index = isinstance(value, str | list)
        index = parse_integer(key if is_by_index else value)
        if index is None or (class_count is not None and index >= class_count):
            raise AxtwinError(f"entry {key!r}: {value!r} must pair a name with a valid class index")
        # ImageNet's index gives each class several names.
        for name in value if isinstance(value, list) else [value if is_by_index else key]:
            indices[str(name)] = index if indices.get(str(name), index) == index else -1
    return indices


def _match_names(names: list[str], indices: dict[str, int]) -> dict[str, int]:
    """Match exactly, then ignoring letter case, then by the first word, as in "n01440764 tench"."""
    lookups = [indices]
    for normalise in (str.lower, lambda name: _SEPARATORS.split(name)[0].lower()):
        lookups.append({})
        for name, index in indices.items():
            key = normalise(name)
            lookups[-1][key] = index if lookups[-1].get(key, index) == index else -1
    labels = {
        name: indices.get(name, lookups[1].get(name.lower(), lookups[2].get(name.lower(), -1)))
        for name in names
    }
    if unmatched := [name for name, index in labels.items() if index < 0]:
        raise AxtwinError(f"`classes` has no unique entry for {_format_names(unmatched)}")
    return labels


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + ", …" * (len(names) > _MAX_LISTED_NAMES)
