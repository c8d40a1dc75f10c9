"""The coreset file. It holds rows of the data, so it is private to its owner."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bimodal.coreset.coreset import Census, Coreset
from bimodal.coreset.growing import in_one_block
from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.rows.gaps import Gaps
from bimodal.rows.moments import Moments
from bimodal.rows.operations import all_finite, any_too_large
from bimodal.rows.space import SpaceOptions
from bimodal.rows.sparse import SparseRows
from bimodal.sources import Features
from bimodal.sources.sparse.matrices import tidy_rows
from bimodal.storage.archive import Arrays, explaining_damage, read_archive, write_archive
from bimodal.storage.places import open_file, replace_file

_KIND, _VERSION = "coreset", 1
_COUNTS = ("n_usable", "n_skipped", "n_partial", "n_kept", "n_draws")


class Contents(NamedTuple):
    """All that a `bimodal.Coreset` knows."""

    k: int
    effort: float
    options: SpaceOptions
    seed: int
    n_additions: int  # numbers the next one's random draws, so that none is repeated
    features: Features | None  # None until rows have come
    kept: Coreset
    weight_column: str | None = None  # the last that `sample_weight` named


def write_coreset(
    contents: Contents, path: str | os.PathLike[str], options: Mapping[str, Any] | None
) -> None:
    replace_file(path, options, partial(_encode, contents), private=True)


def read_coreset(path: str | os.PathLike[str], options: Mapping[str, Any] | None) -> Contents:
    fix = "Give a file that Coreset.save or `bimodal update` wrote."
    with open_file(path, options) as file, explaining_damage(path, "a bimodal coreset", fix):
        return _decode(*read_archive(file, _KIND, _VERSION))


def _encode(contents: Contents, file: IO[bytes]) -> None:
    kept, options, features = in_one_block(contents.kept), contents.options, contents.features
    arrays: dict[str, Any] = {"feature_weight": options.feature_weight}
    for rows, weights, repeats in kept.blocks:
        arrays |= {"rows": rows, "weights": weights, "repeats": repeats}
        if isinstance(rows, SparseRows):
            arrays |= {"rows": rows.values, "features": rows.features, "starts": rows.starts}
    if kept.moments is not None:
        weight, mean, deviation = kept.moments
        arrays |= {"covered": np.asarray(weight, np.float64), "mean": mean, "deviation": deviation}
    if kept.gaps is not None:
        arrays |= {"n_gaps": kept.gaps.counts.astype(np.int64), "absent": kept.gaps.absent}
    stored = {name: array for name, array in arrays.items() if array is not None}
    header = {
        "k": contents.k,
        "effort": contents.effort,
        "cosine": options.cosine,
        "standardize": options.standardize,
        "missing": options.missing,
        "random_state": contents.seed,
        "n_additions": contents.n_additions,
        "features": features and features.to_json(),
        "weight_column": contents.weight_column,
        **{name: int(getattr(kept.census, name)) for name in _COUNTS},
        "weight": float(kept.census.weight),
        "sparse_bytes": kept.census.sparse_bytes,
        "arrays": list(stored),
    }
    write_archive(file, _KIND, _VERSION, header, stored)


def _decode(header: Mapping[str, Any], stored: Arrays) -> Contents:
    features = header["features"] and Features.from_json(header["features"])
    census = Census(weight=float(header["weight"]), **{name: int(header[name]) for name in _COUNTS})
    census = census._replace(sparse_bytes=int(header.get("sparse_bytes", 0)))
    k, effort = int(header["k"]), float(header["effort"])
    is_sound = k > 0 and effort > 0 and header["missing"] in (None, "skip", "ignore")
    if not (is_sound and all(0 <= amount < np.inf for amount in (*census, effort))):
        raise ValueError("its options or totals are out of range")
    n, d = census.n_kept, features.count if features else 0
    if sorted(stored) != sorted(header["arrays"]):
        raise ValueError(f"it holds {sorted(stored)}, not {sorted(header['arrays'])}")

    def amounts(name: str, *shape: int) -> Any:
        return _checked(name, stored[name], shape, least=0) if name in stored else None

    cosine, standardize = bool(header["cosine"]), bool(header["standardize"])
    options = SpaceOptions(cosine, standardize, header["missing"], stored.get("feature_weight"))
    if (feature_weight := options.known_weights) is not None:
        _checked("feature_weight", feature_weight, (d,), least=0)
    blocks, moments, gaps, ignores = [], None, None, options.missing == "ignore"
    if n:
        sparse = census.is_sparse
        rows = (
            _sparse_rows(stored, n, d) if sparse else _checked_rows(stored["rows"], (n, d), ignores)
        )
        blocks = [WeightedRows(rows, amounts("weights", n), amounts("repeats", n))]
    if "mean" in stored or (standardize and n):
        covered = amounts("covered", d) if stored["covered"].ndim else float(amounts("covered"))
        moments = Moments(covered, _checked("mean", stored["mean"], (d,)), amounts("deviation", d))
    if "absent" in stored:
        counts = _typed("n_gaps", stored["n_gaps"], (d,), np.int64)
        gaps = Gaps(counts, _typed("absent", stored["absent"], (d,), bool), ignores)
    numbers = int(header["random_state"]), int(header["n_additions"])
    kept = Coreset(blocks, census, moments, gaps=gaps)
    return Contents(k, effort, options, *numbers, features, kept, header.get("weight_column"))


def _typed(name: str, array: NDArray[Any], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Kernels do not check bounds, so shapes that disagree must never reach them."""
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    return array.astype(dtype, order="C", casting="equiv", copy=False)


def _checked(
    name: str, array: NDArray[Any], shape: tuple[int, ...], least: float = -np.inf
) -> NDArray[Any]:
    array = _typed(name, array, shape, np.float64)
    if not (np.isfinite(array) & (array >= least)).all():
        raise ValueError(f"{name} is out of range")
    return array


def _sparse_rows(stored: Arrays, n_rows: int, n_features: int) -> Any:
    values = _checked_rows(stored["rows"][None], (1, stored["rows"].size), False)[0]
    features = _typed("features", stored["features"], values.shape, np.int32)
    starts = _typed("starts", stored["starts"], (n_rows + 1,), np.int64)
    return tidy_rows(values, features, starts, n_features, values.dtype)


def _checked_rows(rows: NDArray[Any], shape: tuple[int, int], has_gaps: bool) -> NDArray[Any]:
    rows = _typed("rows", rows, shape, np.float32 if rows.itemsize == 4 else np.float64)
    if any_too_large(rows) if has_gaps else not all_finite(rows):
        raise ValueError("rows are not finite")
    return rows
