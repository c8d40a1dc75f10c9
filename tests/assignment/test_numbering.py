"""The order of a model's clusters."""

import numpy as np
import pytest

from bimodal.assignment.numbering import order_by_weight
from bimodal.assignment.tally import Tally


@pytest.mark.parametrize("width", [1, 3, 70])
def test_clusters_of_equal_weight_go_by_their_coordinates(width):
    random = np.random.default_rng(width)
    centers = (random.random((300, width)) < 0.03).astype(float)
    weights, counts = random.integers(3, size=300).astype(float), random.integers(2, size=300)
    tally = Tally(centers, weights, counts, weights, weights, 0, None)
    keys = np.c_[-weights, -counts * (weights == 0), centers].tolist()
    assert order_by_weight(centers, tally).tolist() == sorted(range(300), key=keys.__getitem__)
