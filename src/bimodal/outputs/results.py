"""The results that each row gets."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bimodal.device import beside
from bimodal.sources.source import Output, Source

LABEL, DISTANCE = Output("label", np.int32), Output("distance", np.float64)
RESULTS = (LABEL.name, DISTANCE.name)  # the columns of a table that are not kept from the input


def renumbered(labels: Any, numbers: NDArray[Any]) -> Any:
    """`numbers[label]` as int32, where -1 stays as it is."""
    return beside(np.append(numbers, -1).astype(np.int32), labels).take(labels)


def has_coordinates(source: Source) -> bool:
    """Whether its results are xarray objects."""
    return source.wrap is not None and bool(source.features.arrays)
