"""Results in any container as Dask arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from dask.array.core import Array, concatenate, from_array, from_delayed

from bimodal._compat import meta_of
from bimodal.sources.graphs.expressions import as_graph_array
from bimodal.sources.kinds import is_instance


def as_array(labels: Any) -> Any:
    if is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        # Not `to_dask_array`, which fails under `array.query-planning`.
        meta = meta_of(labels).to_numpy()
        shape = (np.nan, *meta.shape[1:])
        parts = [from_delayed(part.to_numpy(), shape, meta.dtype) for part in labels.to_delayed()]
        return concatenate(parts)
    if is_instance(labels, "pyarrow", "FixedSizeListArray"):
        labels = labels.flatten().to_numpy().reshape(len(labels), -1)
    labels = as_graph_array(labels)
    return labels if isinstance(labels, Array) else from_array(np.asarray(labels), name=False)


def row_blocks(array: Any) -> Any:
    """Each block of whole rows, delayed."""
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()
