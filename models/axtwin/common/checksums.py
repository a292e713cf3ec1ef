"""A SHA-256 trailer that detects a cache entry that is corrupt or stored under the wrong key."""

from __future__ import annotations

import hashlib
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def append_checksum(content: bytes, key: str) -> bytes:
    """Return `content`, followed by a checksum of `key` and `content`."""
    return content + hashlib.sha256(key.encode() + content).digest()


def read_verified(path: Path, key: str) -> bytes | None:
    """Return the content of an entry from `append_checksum`, or None if it is missing or does not match."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[:-_CHECKSUM_BYTES]
    return content if append_checksum(content, key) == entry else None
