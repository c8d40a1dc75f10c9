"""The public data sets, read from the folder that BIMODAL_DATA names."""

import json
import os
from pathlib import Path

import numpy as np


def catalogue():
    if "BIMODAL_DATA" not in os.environ:
        raise SystemExit(
            "Set BIMODAL_DATA to the folder of data sets; see docs/benchmarks/index.md."
        )
    return json.loads((Path(os.environ["BIMODAL_DATA"]) / "datasets.json").read_text("utf-8"))


def paper_sets():
    return [name for name, entry in catalogue().items() if "paper" in entry]


def load(name):
    """A set's rows in float64, and its classes or None."""
    entry = catalogue()[name]
    with np.load(Path(os.environ["BIMODAL_DATA"]) / entry["file"]) as stored:
        rows = stored["X"].astype(np.float64) / stored.get("scale", 1)
        classes = stored.get("y")
    if entry.get("normalise"):
        rows = (rows - rows.min(0)) / (rows.max(0) - rows.min(0))
    return np.ascontiguousarray(rows), classes


def best_known(name, k):
    return catalogue()[name]["best_known"][str(k)]


def lowest_published(name, k):
    return catalogue()[name].get("lower_reported", {}).get(str(k)) or best_known(name, k)
