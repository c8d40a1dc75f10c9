"""The compiler's settings, and a disk cache that stays right across edits and processes."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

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
            if inner.get("__package__") == __package__:
                spaces.append(inner)
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba checks only a function's own file, and writes its index without a lock."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _stamp(self._py_func.__module__))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import its whole compiler, which takes a second that loading can spare.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        from filelock import FileLock

        with contextlib.suppress(OSError), FileLock(Path(self.cache_path) / "kernels.lock"):
            super().save_overload(signature, result)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    Its caller allocates: without reference counts, code compiles sooner and runs faster.
    """
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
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
