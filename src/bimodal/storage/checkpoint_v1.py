"""Reading version 1 of the checkpoint, a pickle, without importing anything that it names."""

from __future__ import annotations

import hashlib
import io
import pickle
from typing import IO, Any

import numpy as np

MAGIC = b"bimodal checkpoint 1\n"

# Each pickled class: its stored name in version 2, and those of its fields in their order.
_RECORDS = {
    "Stamped": ("checksummed", "value checksum"),
    "Pool": ("coreset", "blocks census moments reservoirs weighted_batches"),
    "Part": ("weighted_rows", "rows weights repeats"),
    "Census": ("census", "n_usable n_skipped n_partial weight n_kept n_draws"),
    "Moments": ("moments", "weight mean deviation"),
    "Reservoir": ("reservoir", "rows weights keys floor by_weight"),
    "Lane": ("lane", "number level incumbent"),
    "Incumbent": ("incumbent", "centers inertia n_steps accepted shares"),
    "Record": ("step_incumbent", "centers inertia n_steps accepted shares sample_inertia p"),
}


class Record:
    """Stands for any pickled record."""

    name: str
    order: str
    fields: dict[str, Any]

    def __new__(cls, *values: Any) -> Record:
        self = super().__new__(cls)
        self.fields = dict(zip(cls.order.split(), values, strict=False))
        return self


class FromGpu(np.ndarray[Any, Any]):
    """An array that was on the GPU."""


# The functions with which NumPy pickles, taken from it in this way as their modules are private.
_FUNCTIONS = {
    "_frombuffer": np.zeros(1).__reduce_ex__(5)[0],
    "_reconstruct": np.zeros(1).__reduce__()[0],
    "scalar": np.float64().__reduce__()[0],
    "dtype": np.dtype,
    "ndarray": np.ndarray,
    "to_gpu": lambda array: array.view(FromGpu),
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        if name in _RECORDS:
            return type(name, (Record,), dict(zip(("name", "order"), _RECORDS[name], strict=True)))
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a checkpoint")


def read(file: IO[bytes]) -> dict[str, Any]:
    """The entries of a file that has been read as far as the end of `MAGIC`."""
    digest, body = file.read(hashlib.sha256().digest_size), file.read()
    if hashlib.sha256(body).digest() != digest:
        raise ValueError("its checksum is wrong")
    entries = _DataOnly(io.BytesIO(body)).load()
    return {name: _DataOnly(io.BytesIO(entry)).load() for name, entry in entries.items()}
