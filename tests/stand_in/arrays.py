"""An array that keeps its values on the host, and allows only what a CuPy array does."""

import functools
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

DEVICE = SimpleNamespace(
    id=0, compute_capability="90", attributes={"MaxSharedMemoryPerBlockOptin": 227 * 1024}
)

# What CuPy 14 has, with the keywords that it takes. Look a name up in CuPy before you add it.
_REDUCTION, _LIKE = "axis keepdims", "dtype order shape"
FUNCTIONS = {
    **dict.fromkeys(["empty", "zeros", "ones", "full", "array", "asarray"], "dtype order"),
    **dict.fromkeys(["empty_like", "zeros_like", "ones_like", "full_like"], _LIKE),
    **dict.fromkeys(["concatenate", "stack"], "axis dtype"),
    **dict.fromkeys(["arange", "ascontiguousarray"], "dtype"),
    **dict.fromkeys(["argwhere", "flatnonzero", "where", "ndim", "shape", "result_type"], ""),
    "average": "axis weights",
    "iscomplexobj": "",
    "nansum": "axis",
    "count_nonzero": "axis",
}
METHODS = {
    **dict.fromkeys(["all", "any", "max", "min", "argmax", "argmin"], _REDUCTION),
    **dict.fromkeys(["sum", "mean", "cumsum"], "axis dtype"),
    **dict.fromkeys(["take", "compress", "repeat", "argsort"], "axis"),
    **dict.fromkeys(["clip", "ravel", "reshape", "transpose", "view", "item", "tolist"], ""),
    "astype": "order copy",
    "copy": "order",
}


class DeviceArray(NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_values")
    __array_priority__ = 100
    device = DEVICE

    def __init__(self, values):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values = values

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "T"):
            found = getattr(self._values, name)
            return DeviceArray(found) if name == "T" else found
        if name in METHODS:
            return functools.partial(_run, getattr(self._values, name), METHODS[name])
        raise AttributeError(f"The stand-in for CuPy's array has no {name!r}.")

    @property
    def flags(self):
        own = self._values.flags
        return SimpleNamespace(c_contiguous=own.c_contiguous, f_contiguous=own.f_contiguous)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "stream": 1}

    def get(self):
        return self._values.copy()

    def set(self, values, stream=None):
        assert isinstance(values, np.ndarray)
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self.flags.c_contiguous
        self._values[...] = values

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__" or any(isinstance(each, list | tuple) for each in inputs):
            return NotImplemented
        found = _run(ufunc, "out dtype", *inputs, **options)
        return options["out"][0] if "out" in options else found

    def __array_function__(self, function, types, args, options):
        known = function.__name__ in FUNCTIONS
        return call(function.__name__, *args, **options) if known else NotImplemented

    def __getitem__(self, index):
        return _wrap(self._values[_unwrap(index, allow_host=True)])

    def __setitem__(self, index, value):
        self._values[_unwrap(index, allow_host=True)] = _unwrap(value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return map(_wrap, self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __repr__(self):
        return f"DeviceArray({self._values!r})"

    def __reduce__(self):
        return _upload, (self._values,)


def call(name, *args, **options):
    """CuPy's function of this name."""
    if name in ("array", "asarray") and not isinstance(args[0], DeviceArray):
        args = (_upload(args[0]), *args[1:])
    found = _run(getattr(np, name), FUNCTIONS[name], *args, **options)
    if name.startswith("empty"):  # so that reading what was never written shows
        found._values.fill(np.nan if found.dtype.kind == "f" else 101)
    return _upload(found) if name == "count_nonzero" and isinstance(found, int) else found


def _upload(values):
    return DeviceArray(np.array(values))


def _run(function, keywords, /, *args, **options):
    if unknown := set(options) - set(keywords.split()):
        raise TypeError(f"The stand-in for CuPy's {function.__name__} takes no {unknown}.")
    with np.errstate(all="ignore"):  # a GPU reports no overflow
        options = {name: _unwrap(value) for name, value in options.items()}
        return _wrap(function(*_unwrap(args), **options))


def _unwrap(value, allow_host=False):
    if isinstance(value, list | tuple):
        return type(value)([_unwrap(each, allow_host) for each in value])
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, DeviceArray) else value


def _wrap(value):
    """Where NumPy gives a scalar, CuPy gives an array without axes."""
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value
