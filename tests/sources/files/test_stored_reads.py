"""A checkpoint has a checksum of each batch's rows, so files must keep their batches.

The first release made the checkpoints, with `fit_until_search` on these same files.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bimodal
from bimodal.events import NewIncumbent

STORED = Path(__file__).parents[2] / "models" / "checkpoints" / "files"
INDEX = np.arange(480)
TABLE = pd.DataFrame({"a": INDEX**2 % 101 / 128 + INDEX % 3 * 8, "b": INDEX**3 % 103 / 128})
NOTES = TABLE.assign(note=["x" * (9000 + i**2 % 997) for i in INDEX])  # 4.6 MB, so four batches
SAVE = {
    "text.csv": lambda path: NOTES.to_csv(path, index=False, lineterminator="\r\n"),
    "quoted.csv": lambda path: NOTES.to_csv(path, index=False, lineterminator="\n", quoting=2),
    "rows.npy": lambda path: np.save(path, TABLE.to_numpy()),
    "groups.parquet": lambda path: TABLE.to_parquet(path, row_group_size=70),
}


def fit_until_search(path, checkpoint):
    SAVE[path.name](path)
    return fit(path, checkpoint, lambda event: isinstance(event, NewIncumbent))


def fit(path, checkpoint, callback=None):
    columns = None if path.suffix == ".npy" else ["a", "b"]
    options = {"random_state": 0, "client": False, "columns": columns}
    return bimodal.fit(path, 3, checkpoint=checkpoint, callback=callback, **options)


@pytest.mark.parametrize("name", SAVE)
def test_a_released_checkpoint_of_a_file_resumes(tmp_path, name):
    SAVE[name](path := tmp_path / name)
    model = fit(path, shutil.copy(STORED / f"{name}.checkpoint", tmp_path))
    assert model.exact
    assert model.counts.tolist() == [160] * 3
