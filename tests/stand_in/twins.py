"""What each CUDA kernel does, in NumPy. Arrays arrive flat, under their names in the .cu files."""

import numpy as np
from scipy.spatial.distance import cdist

from bimodal.kernels.arrays import LARGEST

_HOLDS_NAN, _HOLDS_INFINITY, _TOO_FAR = -1, -2, -3


def _table(flat, n_rows, width):
    return flat[: n_rows * width].reshape(n_rows, width)


def _squares(gaps):
    return np.einsum("...j,...j->...", gaps, gaps)


# scaling.cu


def find_fault(values, count, found):
    found |= not (np.abs(values[:count]) <= np.float64(LARGEST)).all()


def rescale_rows(rows, count, width, shift, scale, narrow, wide):
    out = wide if narrow is None else narrow
    out[:count] = ((_table(rows, count // width, width) - shift) * scale).ravel()


def normalize_rows(rows, n_rows, width, narrow, wide):
    rows = _table(rows, n_rows, width).astype("f8")
    plain, lifted = _squares(rows), np.sqrt(_squares(rows * 2.0**600)) * 2.0**-600
    lengths = np.where(plain <= 1e-280, lifted, np.where(plain < np.inf, np.sqrt(plain), 1))
    _table(wide if narrow is None else narrow, n_rows, width)[:] = rows / lengths[:, None]


# pairs.cu


def measure_pairs(rows, n_rows, centers, k, width, out):
    rows, centers = _table(rows, n_rows, width), _table(centers, k, width)
    _table(out, n_rows, k)[:] = cdist(rows, centers, "sqeuclidean")


def list_least(distances, n_rows, k, m, nearest, least):
    lines = np.c_[_table(distances, n_rows, k), np.full((n_rows, m), np.inf)]
    places = lines.argsort(axis=1, kind="stable")[:, :m]
    _table(nearest, n_rows, m)[:] = np.where(places < k, places, -1)
    _table(least, n_rows, m)[:] = np.take_along_axis(lines, places, 1)


# nearest.cu and screen.cu


def _scale(frame):
    return 2.0 ** np.clip(8 - np.frexp(frame[-1])[1], -1000, 1000) if frame[-1] else 1.0


def _scores(rows, picks, centers, halves, width):
    rows, centers = rows.reshape(-1, width)[picks], centers.reshape(-1, width)
    return rows.astype("f4") @ centers.astype("f4").T - halves


def find_origin(centers, k, width, frame):
    frame[:width] = np.sort(_table(centers, k, width)[np.arange(32) * k // 32], axis=0)[16]
    frame[width] = 0


def find_reach(centers, k, width, frame):
    frame[width] = np.abs(_table(centers, k, width) - frame[:width]).max()


def narrow_rows(rows, n_rows, width, frame, stride, narrow, halves):
    rows = _table(rows, n_rows, width)
    rounded = ((rows - frame[:width]) * _scale(frame)).astype("f2")
    halves[:n_rows] = _squares(rounded.astype("f4")) / 2
    bad = np.flatnonzero(~np.isfinite(halves[:n_rows]))
    faults = (np.abs(rows[bad]) > np.float64(LARGEST)).any(1), np.isnan(rows[bad]).any(1)
    rounded[bad], halves[bad] = 0, np.select(faults, [_HOLDS_INFINITY, _HOLDS_NAN], _TOO_FAR)
    narrow = _table(narrow, n_rows, stride)
    narrow[:, :width], narrow[:, width:] = rounded, 0


def best_two(rows, n_rows, centers, halves, width, found):
    scores, places = _scores(rows, slice(n_rows), centers, halves, width), np.arange(n_rows)
    found, labels = found.reshape(-1, 3, n_rows), scores.argmax(axis=1)
    found[0, 0], found[0, 2] = scores[places, labels], labels
    scores[places, labels] = -np.inf
    found[0, 1] = scores[places, scores.argmax(axis=1)]


def best_other(rows, n_rows, centers, halves, width, row_halves, labels, factors, others):
    scores = _scores(rows, slice(n_rows), centers, halves, width)
    costs = np.fmin(np.abs(row_halves[:, None] - scores) * factors, np.inf)
    costs[np.arange(n_rows), labels] = np.inf
    others = others.reshape(n_rows, -1)
    others[:] = -1
    others[:, 0] = np.where(costs.min(axis=1) < 1e30, costs.argmin(axis=1), -1)


def judge_rows(
    rows, n_rows, width, centers, k, frame, stride, halves, found, labels, distances, margins,
    unsure, floors, report,
):  # fmt: skip
    """With a plainer and looser bound on the rounding than the kernel's."""
    best, second, label = found.reshape(-1, 3, n_rows)[0].astype("f8")
    near, far = (np.sqrt((2 * (halves - score)).clip(0)) for score in (best, second))
    share = 2.0**-9 + 3 * np.sqrt((stride + 64) * 2.0**-22)
    gaps = (far - near - share * (2 * np.sqrt(2 * halves.clip(0)) + far + near + 1)) / _scale(frame)
    faulty = (halves == _HOLDS_NAN) | (halves == _HOLDS_INFINITY)
    chosen = _table(centers, k, width)[label.astype(int)]
    labels[:] = np.where(faulty, halves, label)
    distances[:] = np.where(faulty, 0, _squares(_table(rows, n_rows, width) - chosen))
    margins[:] = np.where(faulty | (k == 1), np.inf, gaps)
    left = np.flatnonzero(~faulty & ((halves == _TOO_FAR) | ~(margins > 0)))
    unsure[: len(left)], floors[: len(left)] = left, -1e36
    report += len(left), np.count_nonzero(halves == _HOLDS_INFINITY)


def mark_rivals(rows, picks, floors, n_rows, centers, halves, width, marks):
    rivals = _scores(rows, picks[:n_rows], centers, halves, width) >= floors[:n_rows, None]
    marks[:] = np.packbits(rivals, bitorder="little").view("u4")


def settle_rows(rows, width, centers, k, unsure, n_unsure, marks, labels, distances, margins):
    picks, centers = unsure[:n_unsure], _table(centers, k, width)
    order = np.lexsort(centers.T[::-1])  # a tie goes to the smaller coordinates
    marked = np.unpackbits(marks.view("u1"), bitorder="little").reshape(n_unsure, -1)[:, order]
    squares = cdist(rows.reshape(-1, width)[picks], centers[order], "sqeuclidean")
    squares[marked == 0] = np.inf
    places = np.arange(n_unsure), squares.argmin(axis=1)
    labels[picks], distances[picks], squares[places] = order[places[1]], squares[places], np.inf
    margins[picks] = np.sqrt(squares.min(axis=1)) - np.sqrt(distances[picks])


def own_distances(rows, n_rows, width, labels, centers, out):
    gaps = _table(rows, n_rows, width) - centers.reshape(-1, width)[labels.clip(0)]
    out[:n_rows] = np.where(labels < 0, np.nan, np.sqrt(_squares(gaps)))


# sums.cu


def sort_rows(labels, n_rows, tile_rows, n_tiles, places, order):
    rows = np.flatnonzero(labels[:n_rows] >= 0)
    keys = labels[rows] * n_tiles + rows // tile_rows
    if order is not None:
        ranks = keys.argsort(kind="stable")
        rows, keys = rows[ranks], keys[ranks]
        order[places[keys] + np.arange(len(keys)) - keys.searchsorted(keys)] = rows
    places += np.bincount(keys, minlength=len(places))


def sum_runs(
    rows, width, weights, labels, order, starts, run_rows, centers, k, margins, squares, parts,
    distances,
):  # fmt: skip
    if not len(picks := order[: starts[k]]):
        return
    gaps = rows.reshape(-1, width)[picks] - _table(centers, k, width)[labels[picks]]
    ones, own = np.ones(len(picks)), _squares(gaps)
    weights = ones if weights is None else weights[picks]
    if distances is not None:
        distances[picks] = own
    terms = np.c_[weights[:, None] * gaps * (gaps if squares else 1), weights, ones, weights * own]
    lines = np.arange(len(picks)) // run_rows + labels[picks]
    firsts, parts = np.flatnonzero(np.diff(lines, prepend=-1)), parts.reshape(-1, width + 4)
    parts[lines[firsts], :-1] = np.add.reduceat(terms, firsts)
    least = np.inf if margins is None else np.fmin.reduceat(margins[picks], firsts)
    parts[lines[firsts], -1] = least


def join_runs(parts, starts, run_rows, k, n_columns, sums):
    used, sums = np.flatnonzero(np.diff(starts[: k + 1])), _table(sums, k, n_columns)
    lows, highs = starts[used] // run_rows + used, (starts[used + 1] - 1) // run_rows + used + 1
    parts = np.r_[parts, np.zeros(n_columns)].reshape(-1, n_columns)
    edges = np.c_[lows, highs].ravel()
    sums[used, :-1] += np.add.reduceat(parts[:, :-1], edges)[::2]
    sums[used, -1] = np.fmin(sums[used, -1], np.fmin.reduceat(parts[:, -1], edges)[::2])


# sampling.cu


def score_rows(labels, weights, by_distance, by_cluster, scores):
    scores[:] = np.where(labels < 0, 0, scores * by_distance + by_cluster[labels.clip(0)])
    scores *= 1 if weights is None else weights


def sum_chances(scores, n_rows, factor, sums):
    chances, sums[:] = scores[:n_rows] * factor, 0
    sums[:2] = np.count_nonzero(chances >= 1), chances[~(chances >= 1)].sum()


def duel_rows(rows, count, strip, chances, factor, by_row, seed, picked, holders, held):
    """By systematic sampling, which gives each row the same chance as the kernel's duels do."""
    rows = rows[:count]
    chances = ((chances[rows] if by_row else chances[:count]) * factor).clip(0, 1)
    ends = np.floor(np.r_[0, chances.cumsum()] + np.random.default_rng(seed).random())
    picked[rows[(np.diff(ends) > 0) | (chances == 1)]] = True
    holders[:], held[:] = rows[::strip], 0


# large_k.cu


def first_members(rows, width, order, starts, k, origins):
    origins, used = _table(origins, k, width), np.diff(starts) > 0
    origins[:] = 0
    origins[used] = rows.reshape(-1, width)[order[starts[:-1][used]]]


def mark_changes(before, after, k, table):
    moved = before != after
    _table(table, 4, k + 1)[3, np.r_[before[moved & (before >= 0)], after[moved]]] = 1


def finish_cells(means, k, width, origins, sums, starts, table):
    sums, table = _table(sums, k, width + 4), _table(table, 4, k + 1)
    offsets, masses = sums[:, :width], sums[:, width, None]
    steps = np.where(masses > 0, offsets / masses, 0)
    means[:] = origins + steps.ravel()
    table[0, :k], table[2, 1:] = masses[:, 0], starts[1:]
    table[1, :k] = (sums[:, width + 2] - (steps * offsets).sum(axis=1)).clip(0)


def choose_cells(
    rows, n_rows, width, weights, labels, centers, due, candidates, m, give, most_give, chosen,
    gains,
):  # fmt: skip
    chosen[:] = labels
    active = np.arange(n_rows) if due is None else np.flatnonzero(due[labels])
    own, rows = labels[active], _table(rows, n_rows, width)[active]
    offered = np.c_[own, candidates.reshape(-1, m)[active if due is None else own]]
    shares = np.fmin(weights[active, None] * give[offered], most_give)
    shares[:, 0] *= -1
    costs = _squares(rows[:, None] - centers.reshape(-1, width).take(offered, 0)) / (1 + shares)
    costs[:, 1:][(offered[:, 1:] < 0) | (offered[:, 1:] == own[:, None])] = np.inf
    places = np.arange(len(active)), np.fmin(costs, np.inf).argmin(axis=1)
    chosen[active] = offered[places]
    if gains is not None:
        gains[active] = weights[active] * (costs[:, 0] - costs[places])


def share_rows(rows, n_rows, width, weights, labels, means, rates, shares):
    even, far = rates.reshape(-1, 2)[labels].T
    gaps = _table(rows, n_rows, width).astype("f8") - means.reshape(-1, width)[labels]
    shares[:] = weights * (even + far * np.where(far > 0, _squares(gaps), 0))


def find_marks(shares, order, spans, n_cells, marks, seeds):
    for start, stop, first, last in _table(spans, n_cells, 4):
        rows = order[start:stop]
        seeds[first:last] = rows[
            shares[rows].cumsum()[:-1].searchsorted(marks[first:last], "right")
        ]
