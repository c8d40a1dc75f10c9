import gzip

import numpy as np
import pandas as pd
import pytest
from source_helpers import HOLES, B, W, assert_planted, rows_of, weights_of

from bimodal.sources import CSV, open_source
from bimodal.sources.files.csv import reader

ROWS = np.c_[B[::150].round(3), np.arange(40) * 7]
BODY = "".join(f"{a},{b},{c:.0f}\n" for a, b, c in ROWS)
CLEAN = "a,b,c\n" + BODY
LINES = CLEAN.splitlines(keepends=True)


def european(text):
    return text.replace(",", ";").replace(".", ",")


def quoted(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


def with_line(number, line):
    return "".join([*LINES[: number - 1], line, *LINES[number - 1 :]])


@pytest.fixture
def save(tmp_path):
    def write(text, name="rows.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


NAMED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": " " + CLEAN.replace(",", "    ").replace("\n", "\n "),
    "space after": CLEAN.replace(",", ", "),
    "decimal commas": european(CLEAN),
    "tabs and decimal commas": european(CLEAN).replace(";", "\t"),
    "quoted": quoted(CLEAN),
    "quoted decimal commas": quoted(CLEAN).replace(".", ","),
    "quoted and semicolons": european(quoted(CLEAN)),
    "quoted and tabs": quoted(CLEAN).replace(",", "\t"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed ends": CLEAN.replace("\n", "\r\n", 9),
    "no last end": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "european title": european("Survey,,\n,,\n" + CLEAN),
    "export details": "Exported:,2024-01-02,\nRows:,40,\n" + CLEAN,
    "group names": "Place,,Other\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "blank lines": with_line(5, "\n   \n") + "\n\n",
    "bare delimiters below": CLEAN + ",,\n,,\n",
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "last delimiter in rows": "a,b,c\n" + BODY.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("name", NAMED)
def test_a_file_as_people_save_it(save, name):
    path = save(NAMED[name])
    assert open_source(path).feature_names == ("a", "b", "c")
    np.testing.assert_array_equal(rows_of(path), ROWS)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "\ufeff" + BODY,
        european(BODY),
        BODY.replace(",", " "),
        "A title\n" + BODY,
        "0,1,2\n" + BODY,
    ],
    ids=["plain", "mark", "european", "spaces", "title", "numbered"],
)
def test_without_names_no_row_is_lost_or_added(save, text):
    np.testing.assert_array_equal(rows_of(save(text)), ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(2, "cm,kg,s\n"), "Line 2 .* part of the header"),
        (pd.DataFrame(ROWS, columns=[*"abc"]).to_csv(), "taken for an index"),
        (pd.DataFrame(ROWS).to_csv(), "taken for an index"),
    ],
    ids=["units", "index", "index and numbered header"],
)
def test_what_is_left_out_is_mentioned(save, text, message):
    with pytest.warns(UserWarning, match=message):
        np.testing.assert_array_equal(rows_of(save(text)), ROWS)


@pytest.mark.parametrize("line", [2, 9])
def test_missing_cells(save, line):
    rows = rows_of(save(with_line(line, "NA,1,\n#N/A,nan,n/a\n,,\n")))
    missing = [[np.nan, 1, np.nan], [np.nan] * 3, [np.nan] * 3]
    np.testing.assert_array_equal(rows, np.insert(ROWS, line - 2, missing, axis=0))


FAULTS = {
    "Line 2 of rows.csv holds 'about 3' in column 'b'": with_line(2, "1,about 3,2\n"),
    "Line 2 of rows.csv holds '#DIV/0!' in column 'a'": with_line(2, "#DIV/0!,1,2\n"),
    "Line 30 of rows.csv holds 'x'": with_line(30, "x,x,x\n"),
    "Line 2 of rows.csv has 4 fields, not 3": with_line(2, "1,2,3,4\n"),
    "Line 9 of rows.csv has 2 fields, not 3": with_line(9, "1,2\n"),
    "Line 42 of rows.csv holds 'Total'": CLEAN + "Total,1,2\n",
    "holds '1,234'": with_line(9, '"1,234",1,2\n'),
    "Line 1 of rows.csv has 2 fields": "1,2\n" + BODY,
    "Line 2 of rows.csv has 1 fields?, not 2": "a,b\n1.5\n2.5\n3.5\n",
    "Line 2 of rows.csv holds 'about 3' in column 'x'": "x\nabout 3\n1\n2\n3\n",
    "holds '1.234'": european(CLEAN) + "1.234;1;2\n",
    "decimals or thousands": 'a,b\n"1,234",1\n"2,500",2\n',
    "a header or a damaged row": "x,1,2\n" + BODY,
    "may be a header or a row": "400,410,420\n" + BODY.replace("\n", ".5\n"),
    "'d' holds text such as 'x'": "a,b,c,d\n" + BODY.replace("\n", ",x\n"),
    "'d' holds text such as '2020-01-02'": "a,b,c,d\n" + BODY.replace("\n", ",2020-01-02\n"),
    "'a' appears twice": "a,a,c\n" + BODY,
    "no rows of numbers": "a,b,c\n",
    "is empty": "",
    "Save it as UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_their_cause(save, message):
    with pytest.raises(ValueError, match=message):
        rows_of(save(FAULTS[message]))


def test_settings_decide_what_is_ambiguous(save):
    path = save("1,2,3\n" + BODY)
    np.testing.assert_array_equal(rows_of(CSV(path, header=True)), ROWS)
    np.testing.assert_array_equal(rows_of(CSV(path, header=False))[0], [1, 2, 3])
    np.testing.assert_array_equal(rows_of(CSV(path, header=False, skip=2)), ROWS[1:])
    path = save("value\n1,5\n2,25\n")
    assert rows_of(CSV(path, delimiter=";")).tolist() == [[1.5], [2.25]]


def test_one_column(save):
    assert open_source(save("x,\n1.5,\n2,\n")).feature_names == ("x",)
    assert rows_of(save("x\n1.5\n2\n3\n")).ravel().tolist() == [1.5, 2, 3]
    assert rows_of(save("1.5\n2\n3\n")).ravel().tolist() == [1.5, 2, 3]


@pytest.mark.parametrize("spell", [str, european])
def test_a_fraction_after_many_integers_is_kept(save, spell):
    assert rows_of(save(spell("a,b\n" + "1,2\n" * 400_000 + "1.5,2\n")))[-1, 0] == 1.5


@pytest.mark.parametrize("text", ['a,b\n"-1,234.5",2.5\n', "a;b\n-1.234,5;2,5\n"])
def test_thousands_marks_beside_a_decimal_mark(save, text):
    assert rows_of(save(text)).tolist() == [[-1234.5, 2.5]]


def test_a_space_or_an_apostrophe_marks_thousands_by_itself(save):
    assert rows_of(save("a;b\n1\xa0841;-2'500\n")).tolist() == [[1841, -2500]]


@pytest.mark.parametrize("header", ["", "a,b\n"])
@pytest.mark.parametrize("spell", [str, european, quoted])
def test_a_first_row_with_plain_spaces_for_thousands_is_no_header(save, header, spell):
    text = spell(header + "1 234.5,-2 345\n3.5,4\n5 000,6 000 000.25\n")
    assert rows_of(save(text)).tolist() == [[1234.5, -2345], [3.5, 4], [5000, 6000000.25]]


@pytest.mark.parametrize("mark", ["\xa0", "'"])
def test_thousands_marks_do_not_split_one_column_of_decimal_commas(save, mark):
    text = f"1{mark}234,5\n3,05\n4,5\n6,25\n"
    assert rows_of(save(text)).tolist() == [[1234.5], [3.05], [4.5], [6.25]]
    with pytest.raises(ValueError, match="Line 1"):
        rows_of(save(text.replace(mark, " ")))


def test_a_ragged_file_of_spaces_is_not_one_column_of_thousands(save):
    with pytest.raises(ValueError, match="Line 1"):
        rows_of(save("100 200\n300 400\n300\n500 700\n"))


def test_unnamed_columns_are_chosen_by_position(save):
    np.testing.assert_array_equal(rows_of(save(BODY), columns=["1", 0]), ROWS[:, [1, 0]])


@pytest.mark.parametrize("name", ["rows.csv", "ROWS.CSV", "rows.tsv.gz", "rows.txt"])
def test_fit_and_predict(tmp_path, name, any_client):
    pd.DataFrame(B, columns=["a", "b"]).to_csv(tmp_path / name, index=False, sep="\t")
    assert_planted(tmp_path / name, client=any_client)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [37, 100])
def test_lines_cut_by_blocks_and_chunks(save, monkeypatch, end, size):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", size)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 29)
    path = save(CLEAN.replace("\n", end))
    np.testing.assert_array_equal(rows_of(path), ROWS)
    np.testing.assert_array_equal(weights_of(path, "c"), ROWS[:, 2])
    np.testing.assert_array_equal(weights_of(path, W[:40]), W[:40])
    for line in range(20, 23):
        with pytest.raises(ValueError, match=f"Line {line} of"):
            rows_of(save(with_line(line, "x,1,2\n").replace("\n", end)))


def test_line_ends_inside_quoted_text(save, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 200)
    path = save("a,b,c,note\n" + BODY.replace("\n", ',"see\n1,2,3,x"\n'))
    np.testing.assert_array_equal(rows_of(path, columns=[*"abc"]), ROWS)


def test_files_in_a_folder_are_matched_by_column_name(save, tmp_path):
    save(CLEAN, "2.csv")
    save(european("c,b,a\n1.5,2,3\n"), "10.csv")
    np.testing.assert_array_equal(rows_of(tmp_path), np.r_[ROWS, [[3, 2, 1.5]]])


def test_a_gzip_file_cut_short(save):
    with pytest.raises(ValueError, match="cut short"):
        rows_of(save(gzip.compress(CLEAN.encode())[:-20], "rows.csv.gz"))


def test_a_first_row_with_text_but_no_numbers_keeps_its_place(save):
    rows = "a,2020-01-01,,\n" + "".join(f"b,2020-01-02,{line}" for line in ["1,2\n"] * 4)
    expected = [[np.nan, np.nan]] + [[1, 2]] * 4
    np.testing.assert_array_equal(rows_of(save("id,day,x,y\n" + rows), columns=[*"xy"]), expected)
    with pytest.raises(ValueError, match=r"a title or a row .*skip=1 or 0"):
        rows_of(save(rows), columns=[2, 3])
    np.testing.assert_array_equal(rows_of(CSV(save(rows), skip=0), columns=[2, 3]), expected)
    np.testing.assert_array_equal(rows_of(CSV(save(rows), skip=1), columns=[2, 3]), expected[1:])


@pytest.mark.parametrize("n_above", [5, 20_000])
@pytest.mark.parametrize("below", ["3,4,b\n", '3,4,"b"\n5,6,c\n', "−3,4,b\n"])
def test_an_open_quote_swallows_no_rows(save, n_above, below):
    path = save("x,y,note\n" + "1,2,a\n" * n_above + '1,2,"big\n' + below)
    with pytest.raises(ValueError, match=f"Line {n_above + 2} of rows.csv opens a quote"):
        rows_of(path, columns=[*"xy"])


@pytest.mark.parametrize("note", ['5" disk', '"big" dog', '"a ""b""\nc"'])
def test_other_quotes_are_text(save, note):
    path = save(f"x,y,note\n1,2,a\n\n3,4,b\n5,6,{note}\n7,8,c\n9,1,d\n")
    assert rows_of(path, columns=[*"xy"])[:, 0].tolist() == [1, 3, 5, 7, 9]


def test_a_value_after_the_last_column_is_not_dropped(save):
    with pytest.raises(ValueError, match=r"Line 20001 of rows\.csv has 3 fields, not 2"):
        rows_of(save("1,2,\n" * 20_000 + "1,2,3\n"))


@pytest.mark.parametrize("last", ["-3", "−3"])
def test_a_missing_value_in_one_column_keeps_its_place(save, last):
    np.testing.assert_array_equal(rows_of(save(f'x\n1\n""\n2\n{last}\n')).T, [[1, np.nan, 2, -3]])


def test_empty_partitions_add_no_rows(save, tmp_path):
    for i, text in enumerate(["a,b,c\n", CLEAN, "", "\ufeffc,b,a\r\n", CLEAN]):
        save(text, f"{i}.csv")
    np.testing.assert_array_equal(rows_of(tmp_path), np.r_[ROWS, ROWS])


def test_a_file_that_is_named_is_never_left_out(save):
    first = save(CLEAN)
    np.testing.assert_array_equal(rows_of([first, save(CLEAN, "more.txt")]), np.r_[ROWS, ROWS])
    with pytest.raises(ValueError, match=r"more\.xlsx is not"):
        rows_of([first, save(CLEAN, "more.xlsx")])


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\na,5,1\nb,7,3\nc,2,9\n",
        "400,410,420,430\n5,1,8,2\n7,3,3,4\n2,9,1,1\n",
        "0.1,0.2,0.3,0.4\n5,1.5,8,2\n7,3,3.5,4\n2,9,1,1\n",
    ],
)
def test_a_header_of_years_or_wavelengths_is_not_taken_for_a_row(save, text):
    with pytest.raises(ValueError, match="may be a header or a row"):
        open_source(save(text), columns=[1, 2])
    names = text.split("\n")[0].split(",")[1:3]
    assert rows_of(CSV(save(text), header=True), columns=names).shape == (3, 2)


def test_rows_that_all_run_in_steps_are_rows(save):
    assert rows_of(save("1,2,3,4\n5,6,7,8\n9,10,11,12\n")).shape == (3, 4)


def with_holes(*rows):
    holed = ROWS.copy()
    holed[list(rows)] = np.nan
    return holed


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
@pytest.mark.parametrize("size", [37, 2**20])
@pytest.mark.parametrize(
    "style", [{}, {"sep": "\t"}, {"quoting": 1}, {"lineterminator": "\r\n"}, {"header": False}]
)
def test_empty_rows_keep_their_place_but_for_the_last(tmp_path, monkeypatch, name, size, style):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", size)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", size)
    rows = with_holes(0, 1, 7, *range(12, 36))
    padded = np.r_[rows, np.full((60, 3), np.nan)]
    pd.DataFrame(padded, columns=[*"abc"]).to_csv(tmp_path / name, index=False, **style)
    np.testing.assert_array_equal(rows_of(tmp_path / name), rows)


def test_empty_rows_get_the_label_minus_one(tmp_path):
    pd.DataFrame(HOLES, columns=[*"ab"]).to_csv(tmp_path / "rows.csv", index=False)
    assert_planted(tmp_path / "rows.csv", holes=True)


def test_empty_rows_keep_their_place_among_untidy_lines_and_weights(save):
    path = save(with_line(9, ",,\n \n,\n").replace("-", "−"))
    rows = np.insert(ROWS, [7, 7], np.nan, axis=0)
    np.testing.assert_array_equal(rows_of(path), rows)
    np.testing.assert_array_equal(weights_of(path, "c"), rows[:, 2])


def test_many_empty_rows_may_come_first(save):
    rows = rows_of(save(with_line(2, ",,\n" * 50_000)))
    assert np.isnan(rows[:50_000]).all()
    np.testing.assert_array_equal(rows[50_000:], ROWS)


def test_empty_rows_that_end_a_partition_or_fill_it_keep_their_place(tmp_path):
    rows = with_holes(8, 9, *range(10, 20))
    for start in range(0, 40, 10):
        part = pd.DataFrame(rows[start : start + 10], columns=[*"abc"])
        part.to_csv(tmp_path / f"{start}.csv", index=False)
    np.testing.assert_array_equal(rows_of(tmp_path), rows)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [7, 8, 2**20])
def test_a_blank_line_in_one_column_is_a_missing_value(save, monkeypatch, end, size):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 3 * size)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", size)
    rows = with_holes(3, 20, 21)[:, :1]
    lines = ["x", *("" if np.isnan(value) else str(value) for value in rows[:, 0]), "", ""]
    np.testing.assert_array_equal(rows_of(save(end.join(lines))), rows)


def test_quoted_text_may_end_with_a_line_end(save):
    path = save('x,y,note\n1,2,a\n3,4,b\n5,6,"c\n"\n,,\n')
    assert rows_of(path, columns=[*"xy"])[:, 0].tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5\n2,05\n3\n", [[1.5], [2.05], [3]]),
        ("1,5\n-0,5\n3,5\n", [[1.5], [-0.5], [3.5]]),
        ("length\n1,50\n2,05\n3,25\n", [[1.5], [2.05], [3.25]]),
        ("1,5\n2,-5\n3,5\n", [[1, 5], [2, -5], [3, 5]]),
        ("1,5\n2,120\n3,25\n", [[1, 5], [2, 120], [3, 25]]),
        ("x,y\n1,5\n2,05\n", [[1, 5], [2, 5]]),
    ],
)
def test_the_digits_tell_decimal_commas_from_two_columns(save, text, expected):
    assert rows_of(save(text)).tolist() == expected


@pytest.mark.parametrize("above", ["", "length\n"])
def test_where_they_do_not_a_setting_decides(save, above):
    path = save(above + "1,5\n2,25\n")
    with pytest.raises(ValueError, match=r"'1,5', which may be two columns or one"):
        open_source(path)
    assert rows_of(CSV(path, decimal=",")).tolist() == [[1.5], [2.25]]
    assert rows_of(CSV(path, delimiter=",")).tolist() == [[1, 5], [2, 25]]
