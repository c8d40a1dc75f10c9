"""Whether a coreset is searched by regions, and how large it and they are."""

from __future__ import annotations

import math
from typing import NamedTuple

from bimodal.coreset.size import choose_coreset_size, is_large_k
from bimodal.search.leg import Leg

LARGE_K_BYTES, LEAST_ROWS_PER_CENTER = 2**28, 24
REGION_SIZE = "bimodal.region-size"  # the key in Dask's configuration
_USUAL_BYTES = LARGE_K_BYTES // 2  # a region's search holds its rows twice, beside waiting ones
_LEAST_CENTERS = 32  # in a region; with fewer, most clusters would lie on a border
_WORTH = 1.5  # times more rows than one coreset would hold: fewer do not pay for the rounds
# Rows that one worker could hold are still divided where that shares out a long search.
_SHARED_FROM_K, _LEAST_REGIONS = 2**15, 8
_MOST_CENTERS = 4096  # in a region, whose rows are compared with all of them in every round
_ROUNDS = 3  # at effort 1, and one more for each factor of e


class Regions(NamedTuple):
    """It follows from shapes, effort and the region's size, never from the cluster."""

    size: int  # rows in the coreset
    most_rows: int  # that a region may have
    single_rows: float  # up to so many are searched as one coreset

    def rows_each(self, n_kept: int, k: int) -> int:
        """The bound on a region's rows, once the coreset is known to have `n_kept`."""
        shared = max(min(k // _LEAST_REGIONS, _MOST_CENTERS), _LEAST_CENTERS) * n_kept // k
        return min(self.most_rows, 3 * shared // 2)


def region_bytes() -> int:
    import dask
    from dask.utils import parse_bytes

    given = dask.config.get(REGION_SIZE, _USUAL_BYTES)
    try:
        if not isinstance(given, bool) and (n_bytes := parse_bytes(given)) > 0:
            return n_bytes
    except (ValueError, TypeError, AttributeError, OverflowError):
        pass
    raise ValueError(f"Dask's {REGION_SIZE} must be a size such as '128 MiB', not {given!r}.")


def plan_regions(
    k: int, row_bytes: int, effort: float, n_rows: int | None, asked: bool
) -> Regions | None:
    """None if one coreset serves as well. `asked` is a wish for regions even where it fits."""
    if not is_large_k(k):
        return None
    n_bytes, fewest = region_bytes(), LEAST_ROWS_PER_CENTER * _LEAST_CENTERS
    most_rows = max(n_bytes // row_bytes, fewest)
    wanted = min(choose_coreset_size(k, 1, 1, effort), k * most_rows // _LEAST_CENTERS)
    single = max(min(2 * n_bytes, LARGE_K_BYTES) // row_bytes, fewest) * _WORTH
    if k >= _SHARED_FROM_K or (asked and k >= _LEAST_CENTERS * _LEAST_REGIONS):
        single = 0
    size = max(wanted, LEAST_ROWS_PER_CENTER * k)
    return Regions(size, most_rows, single) if min(size, n_rows or size) > single else None


def plan_rounds(whole: Leg, effort: float) -> list[Leg]:
    """Each region's leg in each round, which share the shakes of one search of all rows."""
    count = max(round(_ROUNDS + math.log(effort)), 2)
    return [whole._replace(n_shakes=(whole.n_shakes + place) // count) for place in range(count)]
