"""What the writers of both formats share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from dask.array.core import Array, concatenate, from_array, from_delayed

from bimodal.sources.graphs.expressions import as_graph_array
from bimodal.sources.kinds import is_instance

Compute = Callable[..., Any]


def as_array(labels: Any) -> Any:
    if is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        # Not `to_dask_array`, which fails under `array.query-planning`.
        meta = labels._meta.to_numpy()
        shape = (np.nan, *meta.shape[1:])
        parts = [from_delayed(part.to_numpy(), shape, meta.dtype) for part in labels.to_delayed()]
        return concatenate(parts)
    if is_instance(labels, "pyarrow", "FixedSizeListArray"):
        labels = labels.flatten().to_numpy().reshape(len(labels), -1)
    labels = as_graph_array(labels)
    return labels if isinstance(labels, Array) else from_array(np.asarray(labels), name=False)


def not_shared() -> OSError:
    return OSError(
        "What the workers wrote cannot be seen from here. Write to storage that they share with "
        "this process."
    )
