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

import numba
from numba import njit

from bimodal._compat import WITHOUT_REFERENCE_COUNTS, cache_compiled_code

Function = TypeVar("Function", bound=Callable[..., Any])

# Other fast-math flags would let the compiler assume that there is no NaN or infinity.
_OPTIONS = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    **WITHOUT_REFERENCE_COUNTS,
}


@functools.cache
def _stamp(module: str) -> int:
    """A checksum of the kernel files that a module calls into, directly or not."""
    files = {__file__, str(Path(__file__).with_name("arrays.py"))}
    namespaces = [vars(sys.modules[module])]
    while namespaces:
        namespace = namespaces.pop()
        if namespace["__file__"] in files:
            continue
        files.add(namespace["__file__"])
        for value in namespace.values():
            inner = getattr(getattr(value, "__wrapped__", None), "__globals__", {})
            if inner.get("__name__", "").startswith(f"{__package__}."):
                namespaces.append(inner)
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))


class _CheckedFiles:
    """Cache files that start with a checksum of their code and of all that it was made from.

    numba's own index checks only a function's own file, is rewritten without a lock, and points to
    older code after a failed write. Here a stale, damaged or half-written file is compiled again.
    """

    def __init__(self, module: str) -> None:
        self._module = module

    def _checksum(self, file: Path, code: bytes) -> bytes:
        made_from = f"{file.name} {numba.__version__} {_stamp(self._module)}"
        return zlib.crc32(code, zlib.crc32(made_from.encode())).to_bytes(4)

    def read(self, file: Path) -> bytes | None:
        with contextlib.suppress(OSError):
            content = file.read_bytes()
            if content[:4] == self._checksum(file, code := content[4:]):
                return code
        return None

    def write(self, file: Path, code: bytes) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._checksum(file, code) + code)
        except OSError:  # a full disk must neither fail the fit nor keep half of a file
            with contextlib.suppress(OSError):
                file.unlink()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    It cannot allocate arrays, because it is compiled without reference counts. That makes it
    quicker to compile and to run.
    """
    compiled = njit(nogil=True, **_OPTIONS)(function)
    files = _CheckedFiles(function.__module__)
    with contextlib.suppress(RuntimeError):  # every cache folder is read-only or full
        cache_compiled_code(compiled, files.read, files.write)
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
    namespace = source.__globals__ | kernels | callees
    return cast(Function, types.FunctionType(source.__code__, namespace))


def inlined(function: Function) -> Function:
    """A subroutine that becomes part of its caller, so that vectors stay in registers."""
    options = {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, njit(**options, **_OPTIONS)(function))
