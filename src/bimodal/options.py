"""Checks of the options that `fit` takes."""

from __future__ import annotations

import math
import numbers
import secrets
from collections.abc import Collection
from typing import Any

import numpy as np

from bimodal.device import to_host
from bimodal.kernels.arrays import Doubles

# Labels are exact in float32 lanes up to 2**24, and the sums of a pass must fit a task's memory.
MAX_K, MAX_FEATURES, MAX_CENTER_VALUES, MAX_LANES = 2**22, 2**20, 2**30, 2**16


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        allowed = f"at least {least}" if int(value) < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {allowed}, not {int(value):,}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choose_seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, numbers.Integral):
        return whole_number("random_state", random_state, 0)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4))
    raise TypeError(
        "random_state must be a whole number, None, or a NumPy Generator or RandomState, "
        f"not {random_state!r}."
    )


def check_size(k: int, n_features: int) -> None:
    if n_features > MAX_FEATURES or k * n_features > MAX_CENTER_VALUES:
        raise ValueError(
            f"k={k:,} with {n_features:,} features is too large: the limits are "
            f"{MAX_FEATURES:,} features, and {MAX_CENTER_VALUES:,} for k times the features. "
            "Check that rows run along the first axis, or reduce the features first."
        )


def starting_centers(init: Any, k: int, n_features: int, need_direction: bool) -> Doubles | None:
    if isinstance(init, str) and init == "k-means++":
        return None
    if isinstance(init, str) or callable(init) or np.iscomplexobj(init):
        raise TypeError(f"init must be an array of real centres or a Model, not {init!r}.")
    centers = np.array(np.ma.filled(np.ma.asarray(to_host(init), np.float64), np.nan), order="C")
    if centers.shape != (k, n_features):
        raise ValueError(
            f"init has shape {centers.shape}, but k={k} centres of {n_features} features need "
            f"{(k, n_features)}."
        )
    for row, column in np.argwhere(~np.isfinite(centers))[:1]:
        raise ValueError(f"init is {centers[row, column]} at centre {row}, but must be finite.")
    if need_direction and not centers.any(axis=1).all():
        raise ValueError("init holds a centre of all zeros, which has no direction for 'cosine'.")
    return centers
