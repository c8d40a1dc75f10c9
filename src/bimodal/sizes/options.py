"""The checks of `size_min` and `size_max`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from bimodal.sizes.bounds import Bounds


def check_bounds(
    size_min: Any, size_max: Any, earlier: Bounds | None, weighted: bool
) -> Bounds | None:
    """None if they bound nothing. A bound that is not given is that of the `earlier` model."""
    least, most = earlier or Bounds()
    least = least if size_min is None else _size("size_min", size_min)
    most = most if size_max is None else _size("size_max", size_max)
    if not most or least == math.inf:
        raise ValueError("size_min must be finite and size_max above 0, or no row would fit.")
    bounds = given = Bounds(least, most)
    if not weighted:
        bounds = Bounds(float(np.ceil(least)), float(np.floor(most)))
    if bounds.least > bounds.most or not bounds.most:
        kind = "size" if least > most else "whole number of rows"
        raise ValueError(f"No {kind} meets {given}. Lower size_min or raise size_max.")
    return None if bounds == Bounds() else bounds


def refuse_beside(bounds: Bounds | None, obstacles: Mapping[str, bool]) -> None:
    """`obstacles` tells for each option that rules out exact sizes whether it is in use."""
    for name in filter(obstacles.get, obstacles) if bounds else ():
        raise ValueError(
            f"size_min and size_max do not work with {name}, and this fit has {bounds}. Exact "
            "sizes need the default algorithm on the CPU, dense rows without gaps, and as many "
            "reads as it takes. Leave out one of the two; size_min=0 and size_max=math.inf lift "
            "the bounds of an init model."
        )


def _size(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}.")
    return float(value)
