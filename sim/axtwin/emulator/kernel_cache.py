"""numba's `njit` with a disk cache that never loads a damaged or stale kernel.

numba's own cache has no checksum, and tracks only the file that defines a kernel, although constants and
functions from other modules are compiled into it.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from numba.extending import is_jitted

from axtwin.common.atomic_write import replace_atomically
from axtwin.common.checksums import append_checksum, read_verified
from axtwin.common.sources import hash_sources


class _KernelStore:
    """One checksummed file for each signature and CPU. There is no index for processes to race on."""

    def __init__(self, path_prefix: Path, module_name: str):
        self._path_prefix = path_prefix
        versions = (numba.__version__, llvmlite.__version__)
        self._build_key = repr((path_prefix.name, versions, hash_sources(module_name)))

    def _get_path(self, key: object) -> Path:
        return Path(f"{self._path_prefix}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def load(self, key: object) -> Any:
        content = read_verified(self._get_path(key), self._build_key)
        return None if content is None else pickle.loads(content).get(key)

    def save(self, key: object, kernel: object) -> None:
        with replace_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(append_checksum(dumps({key: kernel}), self._build_key))


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]):
        super().__init__(function)
        self._cache_file = _KernelStore(Path(self.cache_path, self._impl.filename_base), function.__module__)


def cached_njit(signatures: Sequence[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Use in place of `njit(cache=True, **options)`. With `signatures`, only those are compiled, at once."""

    def compile_kernel(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        if is_jitted(kernel):  # false under NUMBA_DISABLE_JIT
            kernel._cache = _KernelCache(function)
            for signature in signatures:
                kernel.compile(signature)
            kernel.disable_compile(bool(signatures))
        return kernel

    return compile_kernel
