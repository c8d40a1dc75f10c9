"""The coreset as lanes search it: centred, scaled and packed, with its summaries."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bimodal.assignment.micro_clusters import Level, summarize
from bimodal.coreset.coreset import Coreset
from bimodal.coreset.importance import WeightedRows
from bimodal.kernels.arrays import Descent, Doubles, Floats, Sample, Stream
from bimodal.kernels.random import make_stream
from bimodal.kernels.search.shakes import Shaking
from bimodal.rows.layout import centered, convert_parts, make_sample, middle
from bimodal.rows.space import Space
from bimodal.search.large_k.search import needs_float64
from bimodal.search.plan import Plan, make_plan
from bimodal.search.small_k.projection import project
from bimodal.search.small_k.search import search_sample

# Below this share of the rows' squared norms, float32 blurs the clusters.
_FLOAT32_RESOLVES = 1e-9


class PreparedCoreset(NamedTuple):
    """A row of the space stands at (row - origin) * scale, with its weight divided by `mass`."""

    levels: list[Level]  # summaries from the coarsest, then the whole coreset
    space: Space
    origin: Doubles
    scale: float
    mass: float

    def enter(self, centers: Doubles, level: Level) -> Floats:
        """From the space's units. Centres far outside the coreset are drawn in, to stay finite."""
        moved = ((centers - self.origin) * self.scale).clip(-(2.0**40), 2.0**40)
        moved = moved if level.basis is None else moved @ level.basis
        return moved.astype(level.sample.rows.dtype)

    def leave(self, centers: Floats, level: Level) -> Doubles:
        lifted = centers if level.basis is None else centers @ level.basis.T
        wide: Doubles = np.divide(lifted, self.scale, dtype=np.float64)
        wide += self.origin
        return wide

    def report(self, inertia: float, level: Level) -> float:
        """A level's inertia as the coreset's, in the units that users see."""
        return self.space.report((inertia + level.residual) * self.mass / self.scale / self.scale)


def prepare_coreset(coreset: Coreset, space: Space, plan: Plan, seed: int) -> PreparedCoreset:
    """The coreset must hold some weight."""
    stream = make_stream(seed, "ground")  # another name would change every seeded result
    if not plan.large_k:  # so few centres keep no GPU busy
        coreset = coreset._replace(parts=[part.on_host() for part in coreset.parts])
    prepared = _build(coreset, space, plan, np.float32, stream)
    if plan.large_k:
        blurred = needs_float64(prepared.levels[0].sample.rows, plan.k, _FLOAT32_RESOLVES)
    else:
        blurred = _looks_blurred(prepared.levels, plan.k, stream)
    return _build(coreset, space, plan, np.float64, stream) if blurred else prepared


def _looks_blurred(levels: list[Level], k: int, stream: Stream) -> bool:
    """Whether k centres leave next to no inertia. A few values mostly show that they don't."""
    (coarsest, residual, _), whole = levels[0], levels[-1].sample
    floor = _FLOAT32_RESOLVES * float(np.einsum("i,i", whole.norms, whole.weights)) - residual
    if floor <= 0:
        return False
    few = np.ascontiguousarray(coarsest.rows[: 4 * k + 32, :: coarsest.rows.shape[1] // 16 + 1])
    samples = make_sample(few, coarsest.weights[: len(few)]), coarsest
    return all(
        search_sample(sample, None, k, Shaking(0), Descent(2), stream).inertia < floor
        for sample in samples
    )


def prepare_plain(coreset: Coreset, space: Space, k: int, seed: int) -> PreparedCoreset:
    """A prepared coreset whose one level is the coreset itself."""
    plan = make_plan(coreset.census.n_kept, coreset.parts[0].rows.shape[1], 1, 1.0)
    return prepare_coreset(coreset, space, plan._replace(k=k, summaries=(), rank=0), seed)


def _weighty_rows(
    parts: list[WeightedRows], dtype: DTypeLike
) -> tuple[list[Floats], Floats, float]:
    """The rows that have weight, their weights brought near 1, and what those were divided by."""
    blocks, masses = [], []
    for part in parts:
        rows, own = part.rows, part.masses
        if own is not None and not own.all():
            rows, own = rows[own > 0], own[own > 0]
        if len(rows):
            blocks.append(rows)
            masses.append(np.ones_like(rows, dtype, shape=len(rows)) if own is None else own)
    weights = masses[0] if len(masses) == 1 else np.concatenate(masses)
    if all(part.weights is None and part.repeats is None for part in parts):
        return blocks, weights, 1.0
    mass = 2.0 ** math.frexp(float(weights.max()))[1]
    return blocks, np.maximum(weights / mass, 1e-30).astype(dtype, copy=False), mass


def _build(
    coreset: Coreset, space: Space, plan: Plan, dtype: DTypeLike, stream: Stream
) -> PreparedCoreset:
    blocks, weights, mass = _weighty_rows(coreset.parts, dtype)
    if space.spherical:  # centres are kept on the unit sphere, so it must not move
        origin, scale = np.zeros(blocks[0].shape[1]), 1.0
        rows = np.empty((len(weights), len(origin)), dtype, like=weights)
        convert_parts(blocks, space.enter, rows)
        if (blank := np.isnan(rows[:, 0])).all():
            raise ValueError(
                "Every row equals the mean, so none has a direction once standardised."
            )
        if blank.any():
            rows, weights = rows[~blank], weights[~blank]
    else:
        origin = middle(np.array([middle(block) for block in blocks]))
        rows, scale = centered(blocks, origin, dtype, space.scale)
        origin = space.enter(origin[None])[0].astype(np.float64)
    if plan.large_k:  # which packs rows as it goes
        bare = Sample(rows, rows[:0], weights, weights[:0])
        return PreparedCoreset([Level(bare, 0.0)], space, origin, scale, mass)
    levels = [Level(make_sample(rows, weights), 0.0)]
    if plan.rank:
        levels.insert(0, project(levels[0], plan.rank, plan.n_probed, stream))
    for size in reversed(plan.summaries):
        levels.insert(0, summarize(levels[0], size, stream))
    return PreparedCoreset(levels, space, origin, scale, mass)
