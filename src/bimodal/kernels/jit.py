"""The compiler's settings, and a disk cache that stays right across edits and processes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])

# Other fast-math flags would let the compiler assume that there is no NaN or infinity.
_OPTIONS = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


@functools.cache
def _stamp(module: str) -> int:
    """A checksum of the kernel files that a module draws on."""
    files = {__file__, str(Path(__file__).with_name("arrays.py"))}
    spaces = [vars(sys.modules[module])]
    while spaces:
        space = spaces.pop()
        if space["__file__"] in files:
            continue
        files.add(space["__file__"])
        for value in space.values():
            inner = getattr(getattr(value, "__wrapped__", None), "__globals__", {})
            if inner.get("__name__", "").startswith(f"{__package__}."):
                spaces.append(inner)
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))


class _Cache(FunctionCache):  # type: ignore[misc]
    """One file for each signature, whose checksum covers the code and all that it was made from.

    numba's own index checks only a function's own file, is rewritten without a lock, and points to
    older code after a failed write. Here a stale, damaged or half-written file is compiled again.
    """

    def _file(self, signature: Any, codegen: Any) -> Path:
        target = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{target[:16]}.nbc")

    def _checksum(self, file: Path, code: bytes) -> bytes:
        made_from = f"{file.name} {numba.__version__} {_stamp(self._py_func.__module__)}"
        return zlib.crc32(code, zlib.crc32(made_from.encode())).to_bytes(4)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import its whole compiler, which takes a second that loading can spare.
        file = self._file(signature, context.codegen())
        # An entry may also name a class that has since been moved.
        with contextlib.suppress(OSError, ImportError, AttributeError):
            content = file.read_bytes()
            if content[:4] == self._checksum(file, content[4:]):
                return self._impl.rebuild(context, pickle.loads(content[4:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        file, code = self._file(signature, result.codegen), dumps(self._impl.reduce(result))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._checksum(file, code) + code)
        except OSError:  # a full disk must neither fail the fit nor keep part of an entry
            with contextlib.suppress(OSError):
                file.unlink()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    Its caller allocates: without reference counts, code compiles sooner and runs faster.
    """
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, or has room
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@functools.cache
def _as_kernel(compiled: Any) -> Any:
    return kernel(compiled.py_func)


def as_kernel(function: Function) -> Function:
    """A subroutine, for Python to call."""
    return cast(Function, _as_kernel(function))


def interpreted(function: Function, **callees: Callable[..., Any]) -> Function:
    """A compiled function's source as Python runs it, with some of its callees replaced."""
    source = cast(Any, function).py_func
    used = {name: source.__globals__.get(name) for name in source.__code__.co_names}
    kernels = {name: _as_kernel(it) for name, it in used.items() if hasattr(it, "py_func")}
    space = source.__globals__ | kernels | callees
    return cast(Function, types.FunctionType(source.__code__, space))


def inlined(function: Function) -> Function:
    """A subroutine that becomes part of its caller, so that vectors stay in registers."""
    options = {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, njit(**options, **_OPTIONS)(function))
