"""Single steps of the search, for a caller that runs them on several pieces of a sample at once."""

from __future__ import annotations

from bimodal.kernels.arrays import Doubles, Floats, Partition, Sample, Stream
from bimodal.kernels.jit import kernel
from bimodal.kernels.lloyd import move_centers, reassign
from bimodal.kernels.merging import merge_clusters


@kernel
def assign_piece(sample: Sample, centers: Floats, partition: Partition) -> float:
    return reassign(sample, centers, partition)


@kernel
def move_to_means(sums: Doubles, centers: Floats, means: Floats, spherical: bool) -> float:
    return move_centers(sums, centers, means, 0.0, spherical)


@kernel
def merge_down(centers: Floats, sums: Doubles, k: int, pairs: Doubles, stream: Stream) -> None:
    merge_clusters(centers, sums, k, pairs, stream)
