import numpy as np
import openpyxl
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.applied.readers.reader import read_sheet

CLEAN = "id,sex,q1,q2\n007,männlich,0,1\n008,weiblich,,10\n009,männlich,2,0\n"
CELLS = {
    "id": ["007", "008", "009"],
    "sex": ["männlich", "weiblich", "männlich"],
    "q1": ["0", "", "2"],
    "q2": ["1", "10", "0"],
}


def cells(sheet):
    return {column.name: column.texts().tolist() for column in sheet.columns}


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n  \n,,,\n"),
        CLEAN.replace("ä", "a\N{COMBINING DIAERESIS}"),
        CLEAN.replace("weiblich", '"weiblich\n"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Wave 1, spring\n\n" + CLEAN.replace(",", ";"),
        "Wave 1,,,\nExported,today,,\n,,,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n", ",\n").replace("q2,", "q2"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert cells(read_sheet(saved(tmp_path, content))) == CELLS


def test_a_frame_reads_as_its_file_and_a_named_index_is_a_column():
    frame = pd.DataFrame({**CELLS, "q1": [0.0, np.nan, 2.0], "q2": [1, 10, 0]})
    assert cells(read_sheet(frame)) == cells(read_sheet(frame.set_index("id"))) == CELLS


def test_a_workbook_reads_from_its_data_sheet(tmp_path):
    path = tmp_path / "data.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["a cover sheet"]}).to_excel(book, sheet_name="cover")
        frame = pd.DataFrame({**CELLS, "q1": [0, None, 2]})
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    sheet = read_sheet(path)
    assert cells(sheet) == CELLS
    assert sheet.rows.tolist() == [4, 5, 6]


@pytest.mark.parametrize(("suffix", "writer"), [(".sav", "write_sav"), (".dta", "write_dta")])
def test_spss_and_stata_files_keep_codes_and_their_labels(tmp_path, suffix, writer):
    path = tmp_path / f"data{suffix}"
    getattr(pytest.importorskip("pyreadstat"), writer)(
        pd.DataFrame({"sex": [1, 2, 1], "q1": [0, np.nan, 2]}),
        str(path),
        variable_value_labels={"sex": {1: "male", 2: "female"}},
    )
    sheet = read_sheet(path)
    assert cells(sheet) == {"sex": ["1", "2", "1"], "q1": ["0", "", "2"]}
    assert sheet["sex"].meanings == {"1": "male", "2": "female"}


def test_numbers_as_people_write_them(tmp_path):
    text = "x;y\n1,5;a\n\N{MINUS SIGN}2.0;a\n1E+01;a\nNA;a\n.;a\nTRUE;a\n"
    numbers = read_sheet(saved(tmp_path, text))["X "].numbers()
    np.testing.assert_array_equal(numbers, [1.5, -2, 10, np.nan, np.nan, 1])


def test_spellings_of_a_name_are_one_level():
    names, index = read_sheet(pd.DataFrame({"g": ["Male", "f", "male", "male.", "NA", "male"]}))[
        "g"
    ].levels()
    assert names == ("male", "f")
    assert index.tolist() == [0, 1, 0, 0, -1, 0]


def test_columns_are_chosen_by_name_range_or_wildcard(tmp_path):
    sheet = read_sheet(saved(tmp_path, CLEAN))
    for patterns in ("q1,Q2", "q1:q2", "q*", ["q1", "q2", "q1"]):
        assert [column.name for column in sheet.select(patterns)] == ["q1", "q2"]
    with pytest.raises(InputError, match=r'no column "sx". Did you mean "sex"'):
        sheet.select("sx")


def test_expected_names_find_the_header_of_a_narrow_table(tmp_path):
    path = saved(tmp_path, "Exported,today\nItem,Subscale\nq1,a\n")
    assert read_sheet(path, expected=["item", "subscale"]).names == ["Item", "Subscale"]


def test_messages_count_rows_as_a_spreadsheet_does(tmp_path):
    path = saved(tmp_path, "Title\n\na,b\n1,2\n\n   \n3,oops\n")
    with pytest.raises(InputError, match='column "b": row 7 holds "oops"'):
        read_sheet(path)["b"].numbers()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n", "a.csv", "no rows of data"),
        ("a,b", "a.csv", "no rows of data"),
        ("0,1,1\n1,0,1\n", "a.csv", "names the columns"),
        ("p1,2,0,1\np2,2,1,1\np3,1,0,0\n", "a.csv", "names the columns"),
        ("a,b,c\np1,1,2,0\np2,0,1,1\n", "a.csv", "the header has 3 cells"),
        ("a,A\n1,2\n", "a.csv", '2 columns are named "a"'),
        ("a,b,c\n1,2,3\n1,2,3\n1,2\n", "a.csv", "row 4: the header has 3 cells"),
        (bytes(range(256)) * 9, "a.csv", "not readable text"),
        ("a,b\n1,2\n", "a.xlsx", "not a workbook"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read_sheet(saved(tmp_path, content, name))


def test_an_absent_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path / "absent.xlsx", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_sheet(path)


@pytest.mark.parametrize(
    "text",
    [
        "id q1 q2\nann 1 10\nbo NA 0\n",
        "  id   q1  q2 \r\n ann    1  10\r\n\r\n  bo   NA   0\r\n",
        "id q1 q2\nann  1 10\n bo NA  0",
        '"id" "q1" "q2"\n"1" "ann" 1 10\n"2" "bo" NA 0\n',
        "id q1 q2\nann 1,0 10,0\nbo NA 0,0\n",
        "Wave one spring\nid, q1, q2\nann, 1, 10\nbo, NA, 0\n",
    ],
)
def test_spaces_separate_only_where_nothing_else_does(tmp_path, text):
    sheet = read_sheet(saved(tmp_path, text))
    assert sheet["id"].texts().tolist() == ["ann", "bo"]
    np.testing.assert_array_equal(
        [sheet["q1"].numbers(), sheet["q2"].numbers()], [[1, np.nan], [10, 0]]
    )


@pytest.mark.parametrize("word", ["Größe", "Maß", "Año", "ÄÖÜ", "Genève", "Søren", "é", "5 €"])
@pytest.mark.parametrize("layout", ["id,{}\n1,0\n", "id,x\n" + "1,{0}\n" * 30])
def test_western_text_is_read_as_western_and_that_is_said(tmp_path, word, layout):
    sheet = read_sheet(saved(tmp_path, layout.format(word).encode("cp1252")))
    assert word in (sheet.names[1], sheet.columns[1].labels[0])
    assert "read as cp1252" in sheet.notes[0]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("м", "cp1251"), ("男性", "cp932"), ("男", "gbk"), ("mąż", "windows-1250"), ("ä", "latin-1")],
)
def test_a_stated_encoding_leaves_utf8_files_alone(tmp_path, word, encoding):
    for saved_as in (encoding, "utf-8"):
        sheet = read_sheet(saved(tmp_path, f"id,x\n1,{word}\n".encode(saved_as)), encoding=encoding)
        assert sheet["x"].labels == (word,)
        assert len(sheet.notes) == (saved_as != "utf-8")


def test_bytes_that_fit_no_encoding_are_never_replaced(tmp_path):
    path = saved(tmp_path, "id,x\n1,女性\n".encode("cp932"))
    with pytest.raises(InputError, match="--encoding"):
        read_sheet(path)
    with pytest.raises(InputError, match='no --encoding "klingon"'):
        read_sheet(path, encoding="klingon")


def workbook(folder, sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_never_read(tmp_path, state):
    sheets = {"now": [["a", "b"], [1, 2]], "old": [["a", "b"], [3, 4], [5, 6]]}
    path = workbook(tmp_path, sheets, lambda book: setattr(book["old"], "sheet_state", state))
    assert cells(read_sheet(path)) == {"a": ["1"], "b": ["2"]}
    with pytest.raises(InputError, match='no visible sheet "old"'):
        read_sheet(path, sheet="old")


def test_a_sheet_is_chosen_by_its_columns_or_its_name_and_never_among_twins(tmp_path):
    wave, key = [["a", "b"], [1, 2], [3, 4]], [["item", "key"], ["a", 1]]
    path = workbook(tmp_path, {"first": wave, "second": wave[:2], "key": key})
    with pytest.raises(InputError, match=r"first, second.*--sheet"):
        read_sheet(path)
    assert cells(read_sheet(path, sheet="Second")) == {"a": ["1"], "b": ["2"]}
    assert read_sheet(path, expected=["item", "key"]).notes == (
        'Of the sheets in book.xlsx, "key" was read.',
    )
    with pytest.raises(InputError, match="no workbook"):
        read_sheet(saved(tmp_path, CLEAN), sheet="first")


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!"])
def test_a_failed_formula_is_no_blank_and_no_name(tmp_path, error):
    column = read_sheet(workbook(tmp_path, {"data": [["a", "b"], [1, 2], [3, error]]}))["b"]
    for use in (column.numbers, column.levels, column.ids):
        with pytest.raises(InputError, match=r"row 3 holds .* a formula that failed"):
            use()


def test_a_cell_merged_down_several_rows_holds_for_them_all(tmp_path):
    rows = [["item", "subscale"], ["q1", "A"], ["q2", None], ["q3", None]]
    path = workbook(tmp_path, {"map": rows}, lambda book: book["map"].merge_cells("B2:B3"))
    assert cells(read_sheet(path))["subscale"] == ["A", "A", ""]
