"""What the writers of both formats share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from bimodal.sources.kinds import is_instance

Compute = Callable[..., Any]


def as_array(labels: Any) -> Any:
    if is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        return labels.to_dask_array()
    if is_instance(labels, "pyarrow", "FixedSizeListArray"):
        labels = labels.flatten().to_numpy().reshape(len(labels), -1)
    return labels if isinstance(labels, da.Array) else da.from_array(np.asarray(labels), name=False)


def not_shared() -> OSError:
    return OSError(
        "What the workers wrote cannot be seen from here. Write to storage that they share with "
        "this process."
    )
