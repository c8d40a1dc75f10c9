"""The search for a coreset, by the kind of its rows."""

from __future__ import annotations

from bimodal.coreset.coreset import Census
from bimodal.rows.sparse import NARROW
from bimodal.search.plan import plan_search
from bimodal.search.protocol import Search
from bimodal.search.sparse.search import SparseSearch


def choose_search(
    census: Census, n_features: int, k: int, effort: float, n_read: int = 0
) -> Search:
    """`n_read` is the number of rows that the coreset was drawn from."""
    plan = SparseSearch.plan if census.is_sparse and n_features > NARROW else plan_search
    return plan(census.n_kept, n_features, k, effort, n_read)
