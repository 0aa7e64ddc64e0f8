"""Typed files, lab files, and files with several problems."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io, sparse

from srclib import read_table
from srclib.tables import files

COUNTS = np.array([[0, 3, 1], [4, 0, 4], [2, 2, 12], [0, 0, 0]])
GENES = "gene,s1,s2,s3\nkind,a,b,a\nTP53,0.5,1.5,2\n,2.5,3.5,4\n"


def workbook(folder, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def text_file(folder, text):
    (folder / "a.csv").write_text(text)
    return folder / "a.csv"


@pytest.mark.parametrize("index", [pd.Index([7, 3, 9]), pd.RangeIndex(3)])
def test_a_named_parquet_index_is_no_variable(tmp_path, index):
    frame = pd.DataFrame({"x": [0.5, 1, 2], "y": [3, 4, 5]}, index.rename("plot"))
    frame.astype({"y": "Int64"}).mask(frame == 4).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", missing="keep")
    np.testing.assert_array_equal(table, frame.mask(frame == 4))
    assert table.index.tolist() == list(map(str, index))
    frame[["x"]].reset_index(drop=True).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    table.iloc[0, 0] = 1  # it is the caller's own


def test_excel_numbers_stay_numbers_and_headers_may_break(tmp_path):
    path = workbook(tmp_path, ["mass\n(kg)", "y"], [1.234, "2,5"], [0.1 + 0.7, True])
    table = read_table(path, decimal=",")
    assert table.to_dict("list") == {"mass (kg)": [1.234, 0.1 + 0.7], "y": [2.5, 1]}


def test_excel_errors_and_formulas_without_values_are_not_called_empty(tmp_path):
    path = workbook(tmp_path, ["x", "y"], [0.5, 1], ["#DIV/0!", 2], [1.5, "=A2*2"])
    with pytest.raises(ValueError, match=r"(?s)row 3: '#DIV/0!'.*row 4: .* a formula"):
        read_table(path, missing="keep")


@pytest.mark.parametrize("end", ["", "\n"])
def test_true_and_false_are_numbers_whatever_follows(tmp_path, end):
    table = read_table(text_file(tmp_path, f"ok,x\nTrue,0.5\nFalse,1.5\n{end}"))
    assert table.to_dict("list") == {"ok": [1, 0], "x": [0.5, 1.5]}


def test_all_problems_are_named_at_once(tmp_path):
    text = (
        "day,x,y,z\n1. Mai 2003,1.5,<LOD,1\n2. Mai 2003,oops,2.5,-1\n3. Mai 2003,1,2,3"
    )
    with pytest.raises(ValueError) as caught:
        read_table(text_file(tmp_path, text + "\n4,1,2,3,4"), drop="w", returns="log")
    expected = ["5 have more", "'w'", "'oops'", "'<LOD'", "like dates", "above zero"]
    for words, line in zip(expected, str(caught.value).splitlines(), strict=True):
        assert words in line


def test_other_marks_for_a_gap(tmp_path):
    path = text_file(tmp_path, "x,y\n0.5,<LOD\n-999,2\n1.5,3\n")
    table = read_table(path, na_values=["<LOD", "-999"], missing="keep")
    np.testing.assert_array_equal(table, [[0.5, np.nan], [np.nan, 2], [1.5, 3]])


@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_row_of_classes_labels_a_transposed_table(tmp_path, place):
    header, classes, *genes = GENES.splitlines()
    lines = [header, *genes]
    lines.insert(place, classes)
    path = text_file(tmp_path, "\n".join(lines))
    table = read_table(path, transpose=True, label="kind")
    assert table.index.tolist() == ["a", "b", "a"]
    assert table["TP53"].tolist() == [0.5, 1.5, 2]
    assert table.columns[1] == f"row {3 if place == 3 else 4}"


def test_a_name_with_a_comma_can_be_dropped(tmp_path):
    path = text_file(tmp_path, '"a,b",a,b,c\n0.5,1,2,3\n1.5,2,3,4\n')
    assert read_table(path, drop="a,b").columns.tolist() == ["a", "b", "c"]
    assert read_table(path, drop="a,c").columns.tolist() == ["a,b", "b"]


def test_counts_are_scaled_to_the_median_total_before_logarithms(tmp_path):
    path = text_file(tmp_path, pd.DataFrame(COUNTS).to_csv())
    scaled = COUNTS * np.array([[2], [1], [0.5], [1]])
    np.testing.assert_allclose(read_table(path, transform="counts"), np.log1p(scaled))
    with pytest.raises(ValueError, match="above zero"):
        read_table(path, transform="log")


def test_matrix_market_takes_names_from_the_files_beside_it(tmp_path, monkeypatch):
    path = tmp_path / "matrix.mtx.gz"
    with gzip.open(path, "wb") as packed:
        io.mmwrite(packed, sparse.coo_array(COUNTS))
    np.testing.assert_array_equal(read_table(path), COUNTS)
    (tmp_path / "features.tsv").write_text("".join(f"E{g}\t{g}\tRNA\n" for g in "ABCD"))
    (tmp_path / "barcodes.tsv").write_text("x\ny\nz\n")
    expected = pd.DataFrame(1.0 * COUNTS.T, list("xyz"), list("ABCD"))
    pd.testing.assert_frame_equal(read_table(path, transpose=True), expected)

    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    io.mmwrite(tmp_path / "a.mtx", sparse.coo_array(np.pad(COUNTS, (0, 50))))
    np.testing.assert_array_equal(read_table(tmp_path / "a.mtx"), COUNTS[:3])
    io.mmwrite(tmp_path / "a.mtx", sparse.eye_array(20))
    with pytest.raises(ValueError, match="limit"):
        read_table(tmp_path / "a.mtx")


@pytest.mark.filterwarnings("ignore:.*(infer_string|Columns of text)")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_gives_names_and_annotations(tmp_path, form):
    anndata = pytest.importorskip("anndata")
    # Some versions of anndata cannot write pandas' own type of string.
    with pd.option_context("future.infer_string", False):
        cells = pd.DataFrame({"kind": list("aabb")}, list("wxyz"))
        genes = pd.DataFrame(index=list("ABC"))
        anndata.AnnData(form(COUNTS), cells, genes).write_h5ad(tmp_path / "a.h5ad")
    expected = pd.DataFrame(1.0 * COUNTS, list("wxyz"), list("ABC"))
    table = read_table(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(table, expected, check_names=False)
    assert read_table(tmp_path / "a.h5ad", label="kind").index.tolist() == list("aabb")
