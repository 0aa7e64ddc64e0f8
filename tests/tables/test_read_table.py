import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from srclib import read_table
from srclib.tables import MAX_BYTES, PricesWarning, files

CLEAN = """date,a,b é,c
2024-01-02,1.25,-0.5,1234.5
2024-01-03,2.5,0.125,2345.75
2024-01-04,-3.75,8,987.25
"""
VALUES = [[1.25, -0.5, 1234.5], [2.5, 0.125, 2345.75], [-3.75, 8, 987.25]]
DATES = ["2024-01-02", "2024-01-03", "2024-01-04"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def assert_clean(table):
    assert table.to_numpy().tolist() == VALUES
    assert table.columns.tolist() == ["a", "b é", "c"]
    assert table.index.tolist() == DATES


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   ").replace("b é", '"b é"'),
    "decimal commas": GERMAN,
    "quoted decimal commas": '"'
    + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + CLEAN.replace("date", '"date"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR before CRLF": CLEAN.replace("\n", "\r\r\n"),
    "CR and spaces": CLEAN.replace(",", " ")
    .replace("b é", '"b é"')
    .replace("\n", "\r "),
    "byte-order mark and two lines": '\ufeff"Results\nfor 2024"\n' + CLEAN,
    "wide title": "Results,,,,,,,,\n" + CLEAN,
    "title": "Results for 2024\n\n" + CLEAN,
    "padded title": "Results,,,\n,,,\n" + CLEAN,
    "title with commas": "Results, daily, all sites, final\n\n" + CLEAN,
    "title of two lines": '"Results\nfor 2024"\n' + CLEAN,
    "export details": "Exported,2024-02-01\nRows,3\n" + CLEAN,
    "long preamble": "# a comment\n" * 80 + CLEAN,
    "group names": ",left,left,right\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "margin": "," + CLEAN.replace("\n", "\n,"),
    "R's row names": CLEAN.replace(",", "\t").replace("date\t", ""),
    "footnote": CLEAN + "\nSource: a survey\n",
    "totals": CLEAN + "Total,0,7.625,4567.5\n",
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_table_read_the_same(read, form):
    assert_clean(read(SAME[form]))


def test_gzip_excel_and_parquet_read_the_same(read, tmp_path):
    assert_clean(read(gzip.compress(GERMAN.encode()), "data.CSV.GZ"))
    frame = pd.DataFrame(VALUES, pd.to_datetime(DATES), ["a", "b é", "c"])
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame(["Notes"]).to_excel(book, sheet_name="About", header=False)
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    assert_clean(read_table(tmp_path / "data.xlsx"))
    for stored in (frame, frame.reset_index(names="day")):
        stored.to_parquet(tmp_path / "data.parquet")
        table = read_table(tmp_path / "data.parquet")
        assert_clean(table)


def test_two_sheets_of_numbers_need_a_choice(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        for factor, name in enumerate(["one", "two"], 1):
            frame = factor * pd.DataFrame(VALUES, columns=list("abc"))
            frame.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(ValueError, match="sheet='one'"):
        read_table(path)
    assert read_table(path, sheet="two").iloc[0, 0] == 2.5
    with pytest.raises(ValueError, match="no sheet 'three'"):
        read_table(path, sheet="three")


@given(
    arrays(float, (4, 3), elements=st.floats(-1e9, 1e9, allow_subnormal=False)),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, values, notation):
    values[0, 0] = 0.5
    path = tmp_path_factory.mktemp("written") / "data.csv"
    pd.DataFrame(values).to_csv(path, sep=notation[0], decimal=notation[1])
    np.testing.assert_allclose(read_table(path), values, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("flaw", ["", "label", "quotes", "empty", "comma", "blank row"])
def test_wide_files_read_as_narrow_ones_do(read, flaw):
    values = np.random.default_rng(0).standard_normal((15, 250)).round(4)
    frame = pd.DataFrame(values).add_prefix("g").rename(index="s{}".format)
    if flaw == "label":
        frame = frame.rename(index={"s14": "s, 14"})
    if flaw == "empty":
        frame.iloc[14, -1] = np.nan
    notation = {"sep": ";", "decimal": ","} if flaw == "comma" else {}
    text = frame.to_csv(quoting=int(flaw == "quotes"), **notation)
    text = text.replace("\n", "\n\n") if flaw == "blank row" else text
    table = read(text, missing="drop_rows")
    pd.testing.assert_frame_equal(table, frame.dropna())
    with pytest.raises(ValueError, match=r"Row\(s\) 17 have more cells"):
        read(frame.to_csv() + "s15" + ",1" * 251)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("country", ["NA", "US", "DE", "007"]),
        ("id", ["007", "008", "011"]),
        ("date", ["45293", "45294", "45297"]),
        ("when", ["20240102", "20240103", "20240104"]),
        ("when", ["02.01.2024", "03.01.2024", "04.01.2024"]),
        ("", ["0", "1", "2"]),
    ],
)
def test_first_column_of_dates_or_names_labels_the_rows(read, name, labels):
    rows = "".join(f"{label},{i}.5,2\n" for i, label in enumerate(labels))
    table = read(f"{name},x,y\n{rows}")
    assert table.index.tolist() == labels
    assert table.columns.tolist() == ["x", "y"]
    assert "labels the rows" in table.attrs["notes"][0]


def test_label_and_drop(read):
    text = "class,x,y,batch\n1,0.5,2,7\n2,1.5,3,7\n1,0.1,9,8\n"
    assert read(text).shape == (3, 4)
    table = read(text, label="class", drop="batch")
    assert table.index.tolist() == ["1", "2", "1"]
    assert table.columns.tolist() == ["x", "y"]
    assert read("id,x\n1,0.5\n2,1.5\n", label=False).shape == (2, 2)
    with pytest.raises(ValueError, match="drop names 'z', but the columns are 'class'"):
        read(text, drop=["z"])


def test_columns_of_text_label_the_rows_or_are_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="left out: 'note'"):
        table = read("x,kind,y,note\n0.5,cat,2,ok\n1.5,dog,3,\n")
    assert table.to_dict("index") == {
        "cat": {"x": 0.5, "y": 2},
        "dog": {"x": 1.5, "y": 3},
    }


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!", "(2.5)", "2.5%", "inf", "<0.1"])
def test_text_among_numbers_is_named_with_its_column_and_row(read, cell):
    with pytest.raises(ValueError, match="Column 'a', row 6: "):
        read("Title\n\n" + CLEAN.replace("\n2024-01-03,2.5", f"\n\n2024-01-03,{cell}"))
    with pytest.raises(ValueError, match="Column 'x', row 3: "):
        read(f"x,y\n0.5,1\n{cell},2\n1.5,4\n")


def test_names_may_look_like_numbers_but_limits_are_no_names(read):
    text = "x,y\n0.5,90\n1.5,{}\n2.5,{}\n"
    assert read(text.format("Golf", "Polo")).index.tolist() == ["90", "Golf", "Polo"]
    with pytest.raises(ValueError, match=r"Column 'y', row 3: '<0\.1'"):
        read(text.format("<0.1", "<0.2"))


def test_a_row_of_units_is_named_and_can_be_skipped(read):
    text = f"{HEADER}\nday,kg,m,s\n{BODY}"
    with pytest.raises(ValueError, match=r"skip=\[2\]"):
        read(text)
    assert_clean(read(text, skip=[2]))
    assert_clean(read(text, skip=2))


def test_empty_cells_are_counted_dropped_or_imputed(read):
    text = "x,y,z\n1.5,,3\n2.5,4,NA\n3.5,6,5\n4.5,11,n/a\n"
    with pytest.raises(ValueError, match=r"3 cell\(s\).*'y', 'z'.*missing='keep'"):
        read(text)
    assert read(text, missing="drop_rows").to_numpy().tolist() == [[3.5, 6, 5]]
    assert read(text, missing="drop_columns").columns.tolist() == ["x"]
    table = read(text, missing="impute")
    assert table.y.tolist() == [6, 4, 6, 11]
    assert table.z.tolist() == [3, 4, 5, 4]
    assert "3 cell(s) are empty" in table.attrs["notes"][0]
    with pytest.raises(ValueError, match="leaves nothing"):
        read("x,y,z\n1.5,,1\n,2,3\n", missing="drop_rows")


@pytest.mark.parametrize(
    "text", ['x,y\n"1,234",5\n7,8\n', "x;y\n1,234;5\n7;8\n", "x\ty\n1,234\t5\n7\t8\n"]
)
def test_a_number_with_two_readings_needs_the_decimal_option(read, text):
    with pytest.raises(ValueError, match=r"'1,234' in column 'x', row 2.*decimal='\.'"):
        read(text)
    assert read(text, decimal=".").x[0] == 1234
    assert read(text, decimal=",").x[0] == 1.234


def test_a_point_is_doubted_only_where_it_could_mark_thousands(read):
    assert read("x,y\n1.234,5\n7,8\n").x[0] == 1.234
    assert read("x\ty\n1.234\t0.500\n").x[0] == 1.234
    for text in ("x;y\n1.234;5\n7;8\n", "x\ty\n1.234\t5\n2.345\t8\n"):
        with pytest.raises(ValueError, match=r"for 1\.234, or .* for 1234"):
            read(text)
    late = "x;y\n" + "1.234;5\n" * 300
    assert read(late + "7;0,5\n", returns="none").x[0] == 1234
    assert read(late + "7;0.5\n", returns="none").x[0] == 1.234
    with pytest.raises(ValueError, match="'0,5' has another decimal mark"):
        read("x;y\n1.5;2.5\n3.5;0,5\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_option(read, encoding):
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding='cp1252'"):
        read(CLEAN.encode(encoding))
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))


def test_numbers_in_the_first_row(read):
    body = "0.5,-1.25,2.5,0.1\n3.5,0.25,1.5,0.7\n"
    assert read(body).shape == (2, 4)
    assert read("\ufeff" + body).iloc[0, 0] == 0.5
    assert read("2019,2020,2021,2022\n" + body).columns[0] == "2019"
    wavelengths = "400.5,401.5,402.5,403.5\n" + body
    with pytest.raises(ValueError, match="header=True"):
        read(wavelengths)
    assert read(wavelengths, header=True).shape == (2, 4)
    assert read(wavelengths, header=False).shape == (3, 4)


def test_a_first_row_with_a_gap_is_not_taken_for_the_header(read):
    table = read("x,y\n\n,1.5\n\n2.5,3.5\n\n4.5,5.5\n", missing="keep")
    assert table.y.tolist() == [1.5, 3.5, 5.5]


def test_prices_are_noticed_and_returns_can_be_taken(read):
    steps = 0.01 * np.random.default_rng(0).standard_normal((60, 5))
    days = pd.date_range("2024-01-01", periods=60)
    prices = pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), days, list("abcde"))
    with pytest.warns(PricesWarning, match="autocorrelation.*returns='log'"):
        read(prices.to_csv())
    for text in (prices.to_csv(), prices[::-1].to_csv()):
        np.testing.assert_allclose(read(text, returns="log"), steps[1:], atol=1e-12)
    simple = read(prices.to_csv(), returns="simple")
    np.testing.assert_allclose(simple, np.expm1(steps[1:]), atol=1e-12)
    with pytest.raises(ValueError, match=r"above zero, unlike column.* 'a', 'b é'"):
        read(CLEAN, returns="log")


@pytest.mark.filterwarnings("error")
def test_rows_sorted_by_class_are_not_taken_for_prices(read):
    values = np.random.default_rng(0).standard_normal((60, 5))
    values[30:] += 20
    np.testing.assert_allclose(read(pd.DataFrame(values).to_csv()), values)


@pytest.mark.filterwarnings("error")
def test_neighbours_that_share_their_values_are_not_taken_for_prices(read):
    towns = np.random.default_rng(0).standard_normal((40, 5)).repeat(6, axis=0)
    np.testing.assert_allclose(read(pd.DataFrame(towns).to_csv()), towns)


def test_transpose(read):
    text = "gene,s1,s2\nTP53,0.5,1.5\nclass,1,2\nTP53,2.5,3.5\n"
    table = read(text, transpose=True, drop="class")
    assert table.to_dict() == {
        "TP53": {"s1": 0.5, "s2": 1.5},
        "TP53 (2)": {"s1": 2.5, "s2": 3.5},
    }


@pytest.mark.slow
@pytest.mark.parametrize("index", [True, False])
def test_a_file_that_pandas_reads_in_parallel(read, index):
    values = np.random.default_rng(0).integers(10**12, size=(90, 50)) / 8
    frame = pd.DataFrame(values).add_prefix("g").rename("s{}".format)
    header, body = frame.to_csv(index=index).split("\n", 1)
    table = read(f"A title\n{header}\n{body * 100}")
    np.testing.assert_array_equal(table, np.tile(frame, (100, 1)))
    table.iloc[0, 0] = 1  # it is the caller's own
    with pytest.raises(ValueError, match=r"Row\(s\) 4502 have more cells"):
        read(f"{header}\n{body * 50}{'1,' * 300}1\n{body * 50}")


def test_names_stay_text(read):
    names = ["=1+1", "<b>", "$x_$", "NA"]
    assert read(",".join(names) + "\n0.5,2,3,4\n").columns.tolist() == names


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("\n \n", "a.csv", "is empty"),
        (HEADER, "a.csv", "no rows of data"),
        ("a,b\nx,y\n", "a.csv", "No column holds numbers"),
        (CLEAN.replace("1234.5", "1,234.5"), "a.csv", " 2 have more cells"),
        (CLEAN + BODY * 50 + "x,1,2,3,4\n", "a.csv", " 155 have more cells"),
        (CLEAN + BODY * 50 + 'x,1,"2,3\n', "a.csv", "never closed"),
        (gzip.compress(CLEAN.encode())[:-9], "a.csv.gz", "not a whole .gz"),
        (gzip.compress(CLEAN.encode())[:10] + b"damaged", "a.csv.gz", "not a whole"),
        (CLEAN, "a.xlsx", "not a whole .xlsx"),
        (b"PK\x05\x06" + bytes(18), "a.xlsx", "holds no workbook"),
        (CLEAN, "a.h5ad", "cannot read"),
        (CLEAN, "a.parquet", "not a parquet file"),
        (CLEAN, "a.xls", "Save it as CSV"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_broken_files_are_explained(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "option",
    [
        {"missing": "zero"},
        {"returns": True},
        {"decimal": ";"},
        {"separator": ", "},
        {"encoding": "klingon"},
        {"label": 0},
        {"skip": [0]},
    ],
)
def test_bad_options_are_named(read, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))}="):
        read(CLEAN, **option)


def test_files_past_the_limit_are_refused_unread(read, tmp_path, monkeypatch):
    with open(tmp_path / "huge.csv", "wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 500 MB"):
        read_table(tmp_path / "huge.csv")

    monkeypatch.setattr(files, "MAX_BYTES", 1_000_000)
    zeros = b"0,0\n" * 1_000_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(zeros))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", zeros)
    pd.DataFrame(np.zeros((100_000, 2))).to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv.gz", "a.xlsx", "a.parquet"):
        with pytest.raises(ValueError, match="limit of 1 MB"):
            read_table(tmp_path / name)
