"""The published algorithms, as values for `fit(..., algorithm=)`."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias

_CHOICES = {"change": ("cyclic", "sequential"), "shaking": ("kmeans++", "uniform")}


@dataclass(frozen=True, kw_only=True)
class _Published:
    name: ClassVar[str]

    max_iterations: int = 300
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, self._checked(field.name, value))

    def check(self, k: int, strategy: str, n_lanes: int | None) -> None:
        """Refuse a fit whose other options these settings cannot serve."""
        name, size = type(self).__name__, getattr(self, "sample_size", None)
        if size is not None and size < k:
            raise ValueError(
                f"{name}'s sample_size is {size}, but k={k} needs at least {k} rows in a sample. "
                "Raise sample_size or leave it out."
            )
        if isinstance(self, SOSK | Lloyd) and (
            strategy not in ("auto", "inner") or (n_lanes or 1) > 1
        ):
            raise ValueError(
                f"{name} has no lanes: each of its passes is shared out by blocks, as "
                "strategy='inner' does. Leave out strategy and n_lanes."
            )

    def _checked(self, name: str, value: Any) -> Any:
        """The setting as a plain Python value."""
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if name in _CHOICES:
            if isinstance(value, str) and value in _CHOICES[name]:
                return value
            allowed = " or ".join(map(repr, _CHOICES[name]))
        elif name in ("tolerance", "alpha"):
            least = 1 if name == "alpha" else 0
            if number and least <= value < math.inf:
                return float(value)
            allowed = f"a finite number of at least {least}"
        else:
            if number and 1 <= value < math.inf and value == int(value):
                return int(value)
            allowed = "a whole number of at least 1"
        raise ValueError(f"{type(self).__name__}'s {name} must be {allowed}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class BiModalClust(_Published):
    """Variable neighbourhood search over uniform samples (doi:10.3390/app15031032).

    Each step draws `sample_size` rows, moves p of the incumbent's centres, runs Lloyd on the
    sample, and keeps the result if its inertia is the lowest of any step so far.

    Parameters
    ----------
    sample_size
        Rows in each sample. By default 8,000 or 100 k, whichever is more.
    p_max
        The most centres that one shake moves.
    n_steps
        Steps, shared among the lanes. By default 200 times `effort`, or until `time_limit`.
    change
        With "cyclic", p grows at every step. With "sequential", a success sets it back to 1.
    shaking
        Whether shaken centres are placed by greedy k-means++ or on rows drawn uniformly.
    max_iterations, tolerance
        Lloyd stops after this many iterations, or once one gains less than this share.

    Examples
    --------
    >>> BiModalClust(sample_size=4000, n_steps=50).p_max
    4
    """

    name: ClassVar[str] = "bimodalclust"

    sample_size: int | None = None
    p_max: int = 4
    n_steps: int | None = None
    change: Literal["cyclic", "sequential"] = "cyclic"
    shaking: Literal["kmeans++", "uniform"] = "kmeans++"


@dataclass(frozen=True, kw_only=True)
class BigMeans(_Published):
    """`BiModalClust` without shakes: only centres that are left with no rows are seeded again."""

    name: ClassVar[str] = "bigmeans"

    sample_size: int | None = None
    n_steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class SOSK(_Published):
    """Seeding from pre-clustered samples, then trimmed Lloyd (doi:10.1371/journal.pone.0308993).

    Parameters
    ----------
    n_samples
        Samples to draw, all in one read. Each gives a seeding, and the best one is kept.
    sample_size
        Rows in each. By default 10 max(alpha k, n^(5/8)), within the coreset's memory.
    alpha
        A sample is pre-clustered into min(alpha k, n^(5/8)) clusters, and at least k.
    max_iterations, tolerance
        Lloyd stops after this many iterations, or once one changes the inertia by less than this
        share.
    """

    name: ClassVar[str] = "sosk"

    n_samples: int = 5
    sample_size: int | None = None
    alpha: float = 4.0


@dataclass(frozen=True, kw_only=True)
class Lloyd(_Published):
    """Plain k-means over all rows, from greedy k-means++ or `init`. An iteration is one read.

    Parameters
    ----------
    max_iterations, tolerance
        It stops after this many iterations, or once one gains less than this share.
    """

    name: ClassVar[str] = "lloyd"


Algorithm: TypeAlias = BiModalClust | BigMeans | SOSK | Lloyd

_BY_NAME: dict[str, type[Algorithm]] = {
    kind.name: kind for kind in (BiModalClust, BigMeans, SOSK, Lloyd)
}


def resolve_algorithm(algorithm: str | Algorithm) -> Algorithm | None:
    """The algorithm with its settings, or None for the default.

    >>> resolve_algorithm("lloyd")
    Lloyd(max_iterations=300, tolerance=0.0001)
    """
    if isinstance(algorithm, Algorithm):
        return algorithm
    if isinstance(algorithm, str) and algorithm in ("auto", *_BY_NAME):
        return None if algorithm == "auto" else _BY_NAME[algorithm]()
    raise ValueError(
        f"algorithm={algorithm!r} is not known. Pass 'auto', {', '.join(map(repr, _BY_NAME))}, "
        "or an instance such as bimodal.BiModalClust(sample_size=8000)."
    )
