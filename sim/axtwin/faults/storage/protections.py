"""The registry of memory protections."""

from __future__ import annotations

from axtwin.common.errors import make_choice_error
from axtwin.faults.storage.codec import Codec, Secded, StDrc, Tmr
from axtwin.faults.storage.mate import Mate, MatePlus

#: The codec of each protection, by name. Add an entry to make a codec available to ``memory``.
PROTECTIONS = {codec.name: codec for codec in (Codec(), StDrc(), Mate(), MatePlus(), Secded(), Tmr())}


def get_protection(name: str) -> Codec:
    codecs = {_normalise_name(key): codec for key, codec in PROTECTIONS.items()}
    if _normalise_name(name) not in codecs:
        raise make_choice_error("protection", name, PROTECTIONS)
    return PROTECTIONS.get(name, codecs[_normalise_name(name)])


def _normalise_name(name: str) -> str:
    return name.strip().lower().replace("_", "-").replace("+", "-plus")
