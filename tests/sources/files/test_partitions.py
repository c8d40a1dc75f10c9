import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import bimodal


def write_partitioned(folder, kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]).assign(
        id=[f"c{i}" for i in range(200)],
        year=rng.choice([2023, 2024], 200),
        town=rng.choice(["São Paulo", "a/b", None], 200),
        branch=rng.choice(["007", "7"], 200),
    )
    keys = {"partitioning": ["year", "town", "branch"], "partitioning_flavor": "hive"}
    table = pa.table(frame).replace_schema_metadata()
    ds.write_dataset(table, folder, format=kind, **keys)
    return frame


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("keep", [["year", "id", "town", "branch"], ["town", "branch"]])
def test_columns_in_folder_names_are_kept(tmp_path, kind, keep):
    folder, out = tmp_path / "rows", tmp_path / "labels.parquet"
    frame = write_partitioned(folder, kind)
    model = bimodal.fit(folder, 3, columns=["a", "b"], labels=out, keep=keep)
    frame["label"] = model.predict(frame)
    names = [*keep, "label"]

    def listed(table):
        return sorted(map(repr, pa.table(table[names]).select(names).to_pylist()))

    for found in pd.read_parquet(out), model.predict(folder, keep=keep).compute():
        assert list(found)[: len(names)] == names
        assert listed(found) == listed(frame)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_column_in_folder_names_is_no_silent_loss(tmp_path, kind):
    folder, out = tmp_path / "rows", tmp_path / "labels.parquet"
    write_partitioned(folder, kind)
    with pytest.warns(UserWarning, match="partition column 'branch', held"):
        model = bimodal.fit(folder, 3, labels=out, keep=["id", "year", "town"])
    assert model.feature_names == ("a", "b")
    next(folder.rglob(f"*.{kind}")).rename(folder / f"stray.{kind}")
    with pytest.raises(ValueError, match="'year', which the path of stray"):
        model.predict(folder, keep=["year"])
