"""Text in CSV files: encodings, quotes, vectors and the header's spelling."""

import gzip

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from source_helpers import B, fit, rows_of, weights_of

from bimodal.cli import main
from bimodal.sources import CSV, open_source
from bimodal.sources.files.csv import chunks, reader
from bimodal.sources.files.paths import open_paths
from bimodal.sources.reader import Options

ROWS = B[::100].round(3)
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])
NOTES = [
    *["", "plain", "é€", "a|b|c", "1;2;3;4", "1\t2\t3\t4", "1|2|3|4", "5, 6 7", '5" disk', '""'],
    *["\n", ",", "end\n", "\nstart", "a\r\nb", '"\n"', "\n1,2,x\n3,4,y\n", '\n1,2,"x"\n3,4,'],
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def divide(monkeypatch, block, chunk):
    """Into small spans, as if the file's quotes began below its first rows."""
    spans = reader._spans
    monkeypatch.setattr(
        reader, "_spans", lambda layout, *rest: spans(layout._replace(has_quotes=False), *rest)
    )
    monkeypatch.setattr(reader, "_BLOCK_BYTES", block)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", chunk)
    monkeypatch.setattr(chunks, "_MAX_QUOTED_BYTES", 400)


@pytest.mark.parametrize("seed", range(60))
def test_rows_and_missing_rows_are_those_of_pandas(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_rows, names = rng.integers(20, 300), [*"abcde"][: rng.integers(2, 6)]
    values = rng.normal(size=(n_rows, len(names))) * 10.0 ** rng.integers(-6, 7, len(names))
    values[1:-1][rng.random((n_rows - 2, len(names))) < pick(0, 0.05, 0.4)] = np.nan
    frame = pd.DataFrame(values, columns=names)
    for name in ["note", "other"][: rng.integers(3)]:
        notes = rng.choice(rng.choice(NOTES, pick(1, 2, 20)), n_rows).astype(object)
        notes[: pick(0, n_rows // 2)] = pick("", "ok")
        frame.insert(rng.integers(len(names) + 1), name, notes)
    style = {"sep": pick(*",;\t|"), "encoding": pick("utf-8", "utf-8", "utf-8-sig", "utf-16")}
    style["decimal"] = pick(".", ",")
    path = tmp_path / pick("rows.csv", "rows.csv", "rows.csv.gz")
    ends, missing = pick("\n", "\r\n"), pick("", "NA", "null")
    frame.to_csv(
        path, index=False, lineterminator=ends, na_rep=missing, quoting=pick(0, 1), **style
    )
    expected = pd.read_csv(path, **style)[names].to_numpy()
    divide(monkeypatch, pick(500, 2**20), pick(200, 2**20))
    found = rows_of(CSV(path, encoding=style["encoding"]), columns=names)
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("note", [note for note in NOTES if "\n" in note])
def test_quoted_line_breaks_may_begin_after_the_first_rows(path, monkeypatch, note):
    frame = pd.DataFrame(np.tile(B.round(3), (2, 1)), columns=["a", "b"]).assign(note="")
    frame.loc[11_000:, "note"] = note * 5
    frame.to_csv(path, index=False)
    divide(monkeypatch, 4001, 2**20)
    np.testing.assert_array_equal(rows_of(path, columns=[*"ab"]), frame[[*"ab"]])


def test_a_file_with_quoted_vectors_is_divided_among_tasks(path, monkeypatch):
    FRAME.assign(note="a\nb", v=ROWS.tolist()).to_csv(path, index=False)
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 200)
    streams = open_paths([path], Options(columns="v")).streams
    assert {stream.file.name for stream in streams} == {"rows.csv"}
    assert max(stream.shape[0] for stream in streams) < len(ROWS) / 4


def test_a_field_too_long_to_look_past_is_refused_not_read_as_rows(path, monkeypatch):
    frame = FRAME.assign(note="ok")
    frame.loc[30, "note"] = "\n1,2,x" * 500
    frame.to_csv(path, index=False)
    divide(monkeypatch, 500, 2**20)
    with pytest.raises(ValueError, match=r"Line 32 of rows\.csv opens a quote"):
        rows_of(path, columns=[*"ab"])


@pytest.mark.parametrize("note", ["a|b|c|d", "1|2|3|4|5", "1;2;3;4;5", "x\ty\t1\t2", "1 2 3 4 5"])
@pytest.mark.parametrize("at", [0, 1, 2])
def test_other_delimiters_in_a_text_column_are_text(path, note, at):
    frame = FRAME.copy()
    frame.insert(at, "note", note)
    frame.to_csv(path, index=False)
    np.testing.assert_array_equal(rows_of(path, columns=[*"ab"]), ROWS)


def test_a_long_text_in_the_first_row(path):
    FRAME[:2].assign(note="word " * 40_000).to_csv(path, index=False)
    np.testing.assert_array_equal(rows_of(path, columns=[*"ab"]), ROWS[:2])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_another_encoding_must_be_named(path, monkeypatch, encoding):
    FRAME.rename(columns={"a": "Größe €"}).to_csv(path, index=False, encoding=encoding)
    with pytest.raises(ValueError, match=r"rows\.csv is not utf-8 text.*encoding="):
        open_source(path)
    divide(monkeypatch, 100, 33)
    assert open_source(CSV(path, encoding=encoding)).feature_names == ("Größe €", "b")
    np.testing.assert_array_equal(rows_of(CSV(path, encoding=encoding)), ROWS)


def test_a_bad_byte_far_down_in_a_column_that_is_left_out(path):
    path.write_bytes(b"a,b,note\n" + b"1,2,x\n" * 50_000 + b"1,2,\xe9\n")
    with pytest.raises(ValueError, match="encoding="):
        rows_of(path, columns=[*"ab"])


def test_a_fault_in_compressed_utf_16_names_its_line(tmp_path):
    text = "é,b\r\n" + "1,2\r\n" * 9 + "x,2\r\n"
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    with pytest.raises(ValueError, match="Line 11 of"):
        rows_of(CSV(tmp_path / "rows.csv.gz", encoding="utf-16"))


def test_an_unknown_encoding():
    with pytest.raises(ValueError, match="encoding must be"):
        CSV("rows.csv", encoding="windows")


def test_the_encoding_flag(path):
    FRAME.rename(columns={"a": "€"}).to_csv(path, index=False, encoding="cp1252")
    command = ["fit", str(path), "-k", "3"]
    assert "--encoding" in CliRunner().invoke(main, command).output
    assert CliRunner().invoke(main, [*command, "--encoding", "cp1252"]).exit_code == 0


VECTORS = B[:1200].reshape(60, 40).round(3)
SPELLINGS = {
    "list": lambda row: row.tolist(),
    "tuple": lambda row: tuple(row.tolist()),
    "list of NumPy numbers": list,
    "NumPy, over several lines": lambda row: row,
    "NumPy, one row of a matrix": lambda row: row[None],
    "pgvector": lambda row: f"[{','.join(map(str, row))}]",
    "PostgreSQL array": lambda row: f"{{{','.join(map(str, row))}}}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("columns", [["v"], ["note", "v", "a"]])
def test_vectors_written_as_text(path, monkeypatch, spelling, sep, columns):
    cells = [None if i == 3 else SPELLINGS[spelling](row) for i, row in enumerate(VECTORS)]
    FRAME.assign(note="an item", v=cells)[columns].to_csv(path, index=False, sep=sep)
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 5000)
    expected = np.where(np.arange(60)[:, None] == 3, np.nan, VECTORS)
    np.testing.assert_array_equal(rows_of(path, columns="v"), expected)


@pytest.mark.parametrize("spell", [str, str.upper, str.lower, lambda text: text.replace("-", "−")])
@pytest.mark.parametrize("columns", [["a", "yes"], ["yes", "no"], ["yes"]])
@pytest.mark.parametrize("header", [True, False])
def test_true_and_false_are_numbers(path, spell, columns, header):
    yes = pd.Series(ROWS[:, 0] > 0, dtype="boolean").mask(np.arange(60) == 7)
    frame = FRAME.assign(yes=yes, no=~yes)[columns]
    path.write_text(spell(frame.to_csv(index=False, header=header)))
    np.testing.assert_array_equal(rows_of(path), frame.to_numpy(float, na_value=np.nan))


def test_true_may_name_a_column_of_numbers_but_not_stand_in_one(path):
    path.write_text("true,found\n1.5,2\n3,4\n")
    assert open_source(path).feature_names == ("true", "found")
    path.write_text("a,b\n1.5,2\n3,4\nTrue,4\n5,6\n")
    with pytest.raises(ValueError, match=r"Line 4 of rows\.csv holds 'True'"):
        rows_of(path)


def test_vectors_stand_beside_numbers_and_weights(path):
    FRAME.assign(v=VECTORS[:, :2].tolist(), w=2).to_csv(path, index=False, sep=";", decimal=",")
    source = open_source(path, sample_weight="w")
    assert source.feature_names == ("a", "b", "v[0]", "v[1]")
    np.testing.assert_array_equal(rows_of(path, sample_weight="w"), np.c_[ROWS, VECTORS[:, :2]])
    assert set(weights_of(path, "w")) == {2}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1. 2. ... 8. 9.]", "shortened with '...'"),
        ("[1, 2, 3]", "not a vector of 2 numbers"),
        ("[]", "not a vector of 2 numbers"),
        ("[1, x]", "'x' among its numbers"),
        ("[1, 2", "not a vector"),
    ],
)
def test_a_damaged_vector_names_its_line(path, cell, message):
    pd.DataFrame({"v": ["[1.\n 2.]", None, "[3, 4]", cell, "[5, 6]"], "a": 1}).to_csv(
        path, index=False
    )
    with pytest.raises(ValueError, match=f"Line 6 of rows.csv .* column 'v'.*{message}"):
        rows_of(path)


def test_long_arrays_that_numpy_shortened_are_refused(path):
    pd.DataFrame({"v": list(B.reshape(6, -1))}).to_csv(path, index=False)
    with pytest.raises(ValueError, match="shortened"):
        rows_of(path)


def saved(path, header):
    path.write_text(header + "\n" + FRAME.assign(w=2).to_csv(index=False, header=False))
    return path


@pytest.mark.parametrize("header", ["NET PAY,B,W", " Net  pay ,b ,\xa0w"])
def test_a_header_in_another_case_or_with_stray_spaces(path, tmp_path, header):
    clean, names = saved(tmp_path / "clean.csv", "net pay,b,w"), ["net pay", "b"]
    saved(path, header)
    assert open_source(path, columns=names).feature_names == tuple(names)
    assert set(weights_of(path, "w")) == {2}
    np.testing.assert_array_equal(rows_of([clean, path])[:, :2], np.r_[ROWS, ROWS])
    for model in fit(clean), fit(clean, columns=names), fit(pd.read_csv(clean), sample_weight="w"):
        np.testing.assert_array_equal(model.predict(path), model.predict(clean))


def test_an_exact_name_wins_and_two_near_ones_are_refused(path):
    np.testing.assert_array_equal(rows_of(saved(path, "AB,ab,w"), columns="ab"), ROWS[:, 1:])
    with pytest.raises(ValueError, match="'AB', 'ab'"):
        open_source(path, columns="Ab")


@pytest.mark.parametrize("end", ["", "\n", "\r\n,,\r\n"])
def test_a_row_of_totals_is_refused_but_a_category_named_total_is_not(path, end):
    path.write_text("a,b,who\n1,2,x\n3,4,y\n4,6,Total" + end)
    with pytest.raises(ValueError, match=r"Line 4 of rows\.csv holds 'Total'"):
        rows_of(path, columns=[*"ab"])
    path.write_text("a,b,who\n1,2,Total\n3,4,y\n4,6,Total" + end)
    assert len(rows_of(path, columns=[*"ab"])) == 3


@pytest.mark.parametrize("text", ['a,b\n"68,722",1\n2,"1,234.5"\n', "a;b\n68.722;1\n2;1.234,5\n"])
def test_one_number_shows_what_marks_thousands_in_the_others(path, text):
    path.write_text(text)
    assert rows_of(path).tolist() == [[68722, 1], [2, 1234.5]]


def test_notes_in_the_first_rows_only_do_not_make_them_a_title(path):
    path.write_text("a,b,note\n1,2,new\nNA,NA,lost\n" + "3,4,\n" * 9)
    expected = [[1, 2], [np.nan, np.nan], *[[3, 4]] * 9]
    np.testing.assert_array_equal(rows_of(path, columns=[*"ab"]), expected)
