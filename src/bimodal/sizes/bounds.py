"""The bounds on each cluster's size, and how far sizes lie outside them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles

ROUNDING = 1e-12  # of a sum of weights


class Bounds(NamedTuple):
    """On a cluster's weight, which is its number of rows unless they have weights."""

    least: float = 0.0
    most: float = math.inf

    def __str__(self) -> str:
        named = {"size_min": self.least, "size_max": self.most}
        given = [f"{name}={size:,.12g}" for name, size in named.items() if 0 < size < math.inf]
        return " and ".join(given)

    def misses(self, sizes: Doubles) -> Doubles:
        """How far each size lies above the bounds, or as a negative number below them."""
        beyond = sizes - sizes.clip(self.least, self.most)
        return np.where(np.abs(beyond) > ROUNDING * sizes, beyond, 0.0)

    def miss(self, sizes: Doubles) -> float:
        return float(np.abs(self.misses(sizes)).sum())

    def describe_miss(self, sizes: Doubles) -> str:
        misses = np.abs(self.misses(sizes))
        return (
            f"{np.count_nonzero(misses)} of {len(sizes)} clusters miss {self}, by up to "
            f"{misses.max():,.6g} and by {misses.sum():,.6g} in all"
        )

    def check_total(self, total: float, k: int, n_rows: int) -> None:
        if k * self.least * (1 - ROUNDING) <= total <= k * self.most * (1 + ROUNDING):
            return
        found = f"{n_rows:,} usable rows" + f" of weight {total:,.12g}" * (total != n_rows)
        mean = total / k
        least, most = (mean, mean) if total != n_rows else (math.floor(mean), math.ceil(mean))
        if total < k * self.least:
            need, fix = f"need at least {k * self.least:,.12g}", f"Lower size_min to {least:,.12g}"
        else:
            need, fix = f"hold at most {k * self.most:,.12g}", f"Raise size_max to {most:,.12g}"
        raise ValueError(
            f"k={k} clusters with {self} {need}, but there are {found}. {fix}, or change k."
        )

    def limits(self, total: float, others: Doubles) -> Doubles:
        """The (2, k) bounds for rows of this total weight, if the clusters hold `others` too.

        They are widened as far as is needed to hold those rows.
        """
        least, most = (self.least - others).clip(0), (self.most - others).clip(0, total)
        if least.sum() > total:
            least *= total / least.sum()
        return np.array([least, most + max(total - most.sum(), 0) / len(most)])
