"""The `Assigner` for sparse rows."""

from __future__ import annotations

import math
from functools import cached_property, cmp_to_key
from threading import Lock
from typing import Any

import numpy as np

from bimodal.assignment.screening import Columns
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.sparse import nearest as kernels
from bimodal.kernels.sparse.nearest import RowFacts, Table
from bimodal.rows.buffers import aligned, padded, read_only, weights_or_ones
from bimodal.rows.sparse import SparseRows

# ‖x‖² + ‖c‖² - 2 x·c keeps seven digits down to this share of ‖x‖². A smaller distance is added
# up feature by feature.
_CANCELS = 1e-8
_ROUNDING = 1e-6  # of a distance, which margins allow for


class SparseAssigner:
    """It measures in float64 throughout, since loading the centres is most of the work."""

    def __init__(self, centers: Doubles) -> None:
        self.centers, self._lock = read_only(centers), Lock()
        self._latest: Table | None = None

    def label(self, rows: Any) -> Columns:
        labels, squares = self._rank(rows, 2)
        squares[labels[:, 0] < 0, 0] = 0.0
        nearest, second = np.sqrt(squares).T
        margins = second * (1 - _ROUNDING) - nearest
        return labels[:, 0].copy(), squares[:, 0].copy(), margins

    def rank(self, rows: Any, m: int) -> Labels:
        return self._rank(rows, m)[0]

    def _rank(self, rows: SparseRows, m: int) -> tuple[Labels, Doubles]:
        labels, squares = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        kernels.rank_rows(*self._arguments(rows), self._scratch(), labels, squares)
        return labels, squares

    def add_by_label(
        self, rows: Any, weights: Doubles | None, found: Columns, sums: Doubles
    ) -> None:
        """`sums` come from `no_sums`, and their offsets are whole only after `pay_owed`."""
        kernels.tally_rows(*self._arguments(rows), weights_or_ones(weights), *found, sums)

    def no_sums(self) -> Doubles:
        """Pages of zeros take no memory until they are written, and most never are."""
        sums = np.zeros((len(self.centers), self.centers.shape[1] + 6))
        sums[:, -3] = np.inf
        return sums

    def pay_owed(self, sums: Doubles) -> Doubles:
        """Finish the sums. It takes time for every feature of every centre, so it is done once."""
        assert self._latest is not None
        kernels.pay_owed(self._latest, sums)
        return sums[:, :-2]

    def own_distances(self, rows: Any, labels: Labels) -> Doubles:
        out, shape = np.empty(labels.shape), (len(rows), math.prod(labels.shape[1:]))
        csr, facts, table = self._arguments(rows)
        columns = table.order.argsort()
        kernels.own_distances(csr, facts, table, columns, labels.reshape(shape), out.reshape(shape))
        return out

    def all_distances(self, rows: Any, dtype: np.dtype[Any]) -> Floats:
        out = np.empty((len(rows), len(self.centers)))
        kernels.all_distances(*self._arguments(rows), self._scratch(), out)
        return out

    def _scratch(self) -> Doubles:
        return aligned((padded(len(self.centers)),), np.float64)

    def _arguments(self, rows: SparseRows) -> tuple[Any, RowFacts, Table]:
        factors = np.zeros(len(rows)) if rows.factors is None else np.array(rows.factors)
        floors = _CANCELS * (rows.stored_products[0] + factors * factors * rows.base_square)
        base = np.empty(0) if rows.base is None else rows.base
        with self._lock:  # or each thread would make a table of its own
            if (table := self._latest) is None or not np.array_equal(table.base, base):
                table = self._latest = self._with_base(np.array(base))
        return rows.csr, RowFacts(rows.squared_norms(), factors, floors), table

    def _with_base(self, base: Doubles) -> Table:
        if not len(base):
            return self._table
        table, pulls = self._table, np.zeros(len(self._table.norms))
        pulls[: len(table.order)] = np.einsum("ij,j->i", self.centers, base)[table.order]
        support = np.flatnonzero((table.lines > 0) | (base != 0)).astype(np.int32)
        return table._replace(support=support, base=base, pulls=pulls)

    @cached_property
    def _table(self) -> Table:
        centers, (k, width) = self.centers, self.centers.shape

        def compare(one: int, other: int) -> int:
            return -1 if kernels.wins_tie(centers, one, other) else 1

        by_tie = cmp_to_key(compare)
        order, lines = np.array(sorted(range(k), key=by_tie), np.int32), np.zeros(width, np.int32)
        kernels.mark_used(centers, lines)
        support = np.flatnonzero(lines).astype(np.int32)
        lines[support] = np.arange(1, len(support) + 1)
        values, norms = aligned((len(support) + 1, padded(k)), float), np.full(padded(k), np.inf)
        kernels.fill_table(centers, order, support, values[1:])
        norms[:k] = [np.square(centers[center]).sum() for center in order]  # pairwise sums
        return Table(
            centers, order, lines, values, norms, support, np.empty(0), np.zeros(padded(k))
        )
