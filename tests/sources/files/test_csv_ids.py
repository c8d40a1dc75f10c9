"""Ids in CSV files: each reaches the labels, or an error says why not."""

import pandas as pd
import pytest

import bimodal


def test_an_index_without_a_name_can_be_kept(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1, 9], "b": [1.5, 2, 9]}, index=["007", "x", "y"])
    (folder := tmp_path / "rows").mkdir()
    frame.to_csv(folder / "1.csv")
    frame[:0].to_csv(folder / "2.csv")
    out = tmp_path / "labels.parquet"
    model = bimodal.fit(folder, 2, labels=out, keep=["Unnamed: 0"])
    assert model.feature_names == ("a", "b")
    found = pd.read_parquet(out).set_index("Unnamed: 0").label
    assert found.to_dict() == {"007": 0, "x": 0, "y": 1}


@pytest.mark.parametrize("cells", ["-,-", "?,", ".,."])
def test_a_first_row_of_placeholders_is_not_dropped_as_units(tmp_path, cells):
    (path := tmp_path / "rows.csv").write_text(f"id,a,b\nx,{cells}\ny,1,2\nz,3,4\n")
    with pytest.raises(ValueError, match=f"Line 2 of rows.csv holds '[{cells[0]}]' in column 'a'"):
        bimodal.fit(path, 1, labels=tmp_path / "labels.parquet", keep=["id"])
