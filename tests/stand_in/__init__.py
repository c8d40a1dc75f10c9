"""A stand-in for CuPy, so that the GPU path's Python runs where there is no GPU.

`arrays` refuses what CuPy's arrays refuse, `launches` checks each launch against the kernel's
declaration in its .cu file, and `twins` does the kernel's work in NumPy. The CUDA code itself,
and the order of work on CUDA's streams, can only be tested on a GPU.
"""

import functools
import threading
from types import SimpleNamespace

import numpy as np

from stand_in import arrays
from stand_in.launches import RawModule  # noqa: F401

ndarray = arrays.DeviceArray
empty_pinned = np.empty  # this module also stands in for cupyx
_current = threading.local()


def __getattr__(name):
    if name in arrays.FUNCTIONS:
        return functools.partial(arrays.call, name)
    if isinstance(ufunc := getattr(np, name, None), np.ufunc):
        return ufunc
    raise AttributeError(name)


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)


class Stream:
    """All work is done at once, so there is nothing to wait for."""

    def __init__(self, non_blocking=False, ptr=7):
        self.is_non_blocking, self.ptr = non_blocking, ptr

    def __enter__(self):
        _current.stream = self

    def __exit__(self, *_):
        del _current.stream

    def record(self):
        return SimpleNamespace(synchronize=lambda: None)

    def wait_event(self, event):
        pass


Stream.null, Stream.ptds = Stream(ptr=0), Stream(ptr=2)
cuda = SimpleNamespace(
    Device=lambda: arrays.DEVICE,
    Stream=Stream,
    get_current_stream=lambda: getattr(_current, "stream", Stream.null),
)
