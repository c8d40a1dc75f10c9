"""Launches that are checked against the CUDA source, and then run the kernel's NumPy twin.

CuPy checks nothing here: on a GPU, a wrong type or a strided array gives wrong numbers in silence.
"""

import inspect
import re

import numpy as np

from stand_in import twins
from stand_in.arrays import DeviceArray

_DTYPES = {"Half": "f2", "float": "f4", "double": "f8", "int": "i4", "unsigned": "u4"}
_DTYPES |= {"Index": "i8", "Bits": "u8", "bool": "?"}


def declarations(code):
    """Each kernel's parameters, as (type, "*" or "", name)."""
    kernels = re.findall(r"^KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(([^)]*)\)", code, re.M)
    return {name: re.findall(r"(\w+)(\*?) (\w+)(?:,|$)", listed) for name, listed in kernels}


class RawModule:
    def __init__(self, code, options):
        self.kernels = declarations(code)
        row = re.search(r"typedef (\w+) Row;", code)
        self.dtypes = _DTYPES | ({"Row": _DTYPES[row[1]]} if row else {})

    def get_function(self, name):
        parameters, twin = self.kernels[name], getattr(twins, name)
        used = inspect.signature(twin).parameters

        def launch(grid, block, args, shared_mem=0):
            assert grid[0] > 0, "CUDA refuses an empty grid"
            pairs = zip(parameters, args, strict=True)
            given = {own[2]: self._receive(f"{name}: {own[2]}", *own[:2], a) for own, a in pairs}
            with np.errstate(all="ignore"):
                twin(**{key: value for key, value in given.items() if key in used})

        return launch

    def _receive(self, where, kind, pointer, value):
        """What the kernel sees: a number, a null pointer or an array's memory without its shape."""
        dtype = np.dtype(self.dtypes[kind])
        if not pointer:
            assert np.isscalar(value), f"{where} is not a number"
            assert np.asarray(value).dtype == dtype, f"{where} is not of type {kind}"
            return value
        if value is None:
            return None
        assert isinstance(value, DeviceArray), f"{where} is not on the GPU"
        assert value.dtype == dtype, f"{where} holds {value.dtype}, not {kind}"
        assert value.flags.c_contiguous, f"{where} is not in C order"
        return value._values.reshape(-1)
