"""Going on from a model whose rows are gone: each centre stands for its cluster."""

from __future__ import annotations

import dataclasses

import numpy as np

from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.model import Model
from bimodal.rows.moments import Moments
from bimodal.streaming.coreset import Coreset


def start_from(model: Model, empty: Coreset, sparse: bool) -> Coreset:
    """Put the model's centres into an `empty` coreset, with their clusters' rows and weights."""
    used = model.counts > 0
    counts, weights, centers = model.counts[used], model.weights[used], model.centers[used]
    if sparse:  # a coreset holds one kind of rows
        from scipy.sparse import csr_array

        centers = csr_array(centers)
    contents = empty.add(centers, sample_weight=weights)._contents
    kept, space = contents.kept, model.space
    rows = WeightedRows(kept.blocks[0].rows, weights / counts, counts.astype(np.float64))
    census = kept.census._replace(n_usable=int(counts.sum()), n_skipped=model.n_skipped, n_draws=1)
    moments = kept.moments
    if moments is not None and space.shift is not None and space.scale is not None:
        is_constant = (space.scale == 1) & (moments.deviation == 0)
        moments = Moments(moments.weight, space.shift, np.where(is_constant, 0, 1 / space.scale))
    gaps = kept.gaps and kept.gaps._replace(counts=kept.gaps.absent * counts.sum())
    kept = kept._replace(blocks=[rows], census=census, moments=moments, gaps=gaps)
    empty._contents = contents._replace(features=model.features, kept=kept)
    return empty


def with_spread_of(earlier: Model, model: Model) -> Model:
    """`model`, with the inertia within the clusters of `earlier` that its coreset left out."""
    used = earlier.counts > 0
    labels = model.predict(earlier.centers[used])
    counted = labels >= 0  # not if later rows have a feature that these lack
    within = np.bincount(labels[counted], earlier.inertias[used][counted], model.k)
    inertia = model.inertia + float(within.sum())
    return dataclasses.replace(model, inertia=inertia, inertias=model.inertias + within)
