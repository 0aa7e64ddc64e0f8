"""From a file to its cells. A library reads each format; here the table is found."""

import codecs
import csv
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd
from pandas.errors import DtypeWarning, ParserError
from zlib_ng import gzip_ng, zlib_ng

from srclib._core.checks import name_columns
from srclib.tables.advice import Findings, Options, remedy
from srclib.tables.columns import (
    Cells,
    as_text,
    holds_labels,
    is_whole,
    looks_numeric,
    settled_mark,
    to_number,
)

#: Rows that are not empty, by their number from 1, without trailing empty cells.
Rows = dict[int, list[str]]

#: The most that a file may hold once it is unpacked.
MAX_BYTES = 500_000_000

_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".npy")
_DAMAGE: Any = (
    zipfile.BadZipFile,
    zlib.error,
    gzip_ng.BadGzipFile,
    zlib_ng.error,
    EOFError,
)
# The layout is judged from at most this many rows and columns.
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 120, 40
# While the decimal mark is in doubt, numbers that have one must stay text.
_NO_MARK = "\x01"


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"The file holds more than the limit of {MAX_BYTES / 1e6:,.0f} MB, "
            "unpacked. In Python, give SparsePCA and sparse_correlation a sparse "
            "matrix, or numpy.load(..., mmap_mode='r')."
        )


def _numbered(frame: pd.DataFrame, options: Options, above: int = 0) -> pd.DataFrame:
    """Number the rows as in the file, and leave out those that are to be skipped."""
    frame.index += above + 1
    return frame.drop(list(options.skip), errors="ignore") if options.skip else frame


def _sample(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells[:_SAMPLE_COLUMNS]]


def _numbers_in(cells: list[str]) -> int:
    return sum(map(bool, map(looks_numeric, _sample(cells))))


def _numbers_are_names(start: int, rows: Rows, findings: Findings) -> bool:
    """Tell names such as years or wavelengths from the first row of data."""
    first, *rest = (_sample(cells) for row, cells in rows.items() if row >= start)
    if not first[0] or first == [str(position) for position in range(len(first))]:
        return True
    values = list(map(to_number, first[1:]))
    fractions = [not all(map(is_whole, cells[1:])) for cells in (first, *rest)]
    if len(set(values)) == len(values) > 2 and not fractions[0] and all(fractions[1:]):
        return True
    in_order = values in (sorted(values), sorted(values, reverse=True))
    if fractions[0] and not in_order and all(map(looks_numeric, first)):
        return False
    raise findings.fatal(
        f"Row {start} has numbers where the column names are expected.",
        remedy("if they are names", header=True),
        remedy("if they are data", header=False),
    )


def _find_header(
    rows: Rows, header: bool | None, findings: Findings
) -> tuple[int, bool]:
    """Return the row that the table starts on, and whether it holds the names."""
    later = list(rows.values())[len(rows) // 2 :]
    usual_numbers = median_high(map(_numbers_in, later[-9:]))
    width = min(median_high(map(len, later)), _SAMPLE_COLUMNS)
    numeric = (n for n, cells in rows.items() if 2 * _numbers_in(cells) > usual_numbers)
    if (data := next(numeric, None)) is None:
        return min(rows), header is not False
    # A title has few cells; units and group names repeat; a gap ends a preamble.
    ranks = {}
    for position, (row, cells) in enumerate(rows.items()):
        if row < data and 2 * (filled := sum(map(bool, _sample(cells)))) >= width:
            distinct = len(set(_sample(cells)[1 - width :]) - {""})
            numbers, gaps = _numbers_in(cells), row - position
            ranks[row] = distinct, len(cells) > 1, numbers < filled, gaps, -numbers
    if header is False:
        return min(ranks, default=data), False
    if not ranks:
        return data, header or _numbers_are_names(data, rows, findings)
    if len(best := [row for row in ranks if ranks[row] == max(ranks.values())]) > 1:
        raise findings.fatal(
            f"Each of rows {best} could hold the column names.",
            remedy("to take the first", skip=best[1:]),
            remedy("to take the last", skip=best[:-1]),
        )
    return best[0], True


def _find_table(
    records: Iterable[tuple[int, list[str]]], options: Options, findings: Findings
) -> tuple[list[str], Rows, Rows]:
    """From a file's first rows, return the names, the data and the rows above those."""
    rows = {}
    for row, cells in records:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and row not in options.skip:
            rows[row] = cells
    if not rows:
        raise findings.fatal("The file is empty.")
    start, named = _find_header(rows, options.header, findings)
    if start > min(rows):
        findings.note(f"The table starts on row {start}.")
    above = {row: rows.pop(row) for row in list(rows) if row < start + named}
    if not rows:
        raise findings.fatal("The file has column names, but no rows of data.")
    if named:
        return [" ".join(n.splitlines()).strip() for n in above[start]], rows, above
    width = max(map(len, rows.values()))
    findings.note(f"There are no column names, so they are V1 to V{width}.")
    return [f"V{position}" for position in range(1, width + 1)], rows, above


def _split(lines: Iterable[str], separator: str) -> Iterable[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(lines: list[str]) -> str:
    """Return the separator that cuts the lines into the most numbers."""
    starts = [line[:300] for line in lines if re.search(r"\d", line[:300])][-8:]

    def numbers(separator: str) -> int:
        rows = (cells for start in starts for cells in _split([start], separator))
        return sum(_numbers_in(cells) for cells in rows if any(cells[1:]))

    found = filter(numbers, [max("\t;|,", key=numbers), " "])
    return next(found, None) or max(",|;\t", key="".join(lines).count)


def _read_text(path: Path, options: Options, findings: Findings) -> Cells:
    unpacked = b""
    if is_packed := path.suffix.lower() == ".gz":
        with gzip_ng.open(path) as packed:  # twice as fast as gzip
            chunks = iter(partial(packed.read, 10**6), b"")
            unpacked = b"".join(itertools.islice(chunks, MAX_BYTES // 10**6 + 1))
    _check_size(size := len(unpacked) or path.stat().st_size)
    encoding = codecs.lookup(options.encoding).name
    encoding += "-sig" * (encoding == "utf-8")  # with or without a byte-order mark

    def opened() -> io.TextIOWrapper:
        source = io.BytesIO(unpacked) if is_packed else path.open("rb")
        return io.TextIOWrapper(source, encoding)

    with opened() as stream:
        # Enough lines to pass any preamble, and only a few if they are long.
        lines = stream.readlines(50_000)[:_SAMPLE_ROWS]
        lines += [stream.readline() for _ in range(12 - len(lines))]
        is_plain = not is_packed and stream.newlines != "\r"
    if "\0" in lines[0]:
        raise UnicodeError
    separator = options.separator or _find_separator(lines)
    records = list(_split(lines, separator))
    room = max(map(len, records))  # separators at the end of a row make empty cells
    names, body, above = _find_table(enumerate(records, 1), options, findings)
    # R's write.table gives the column of row names no place in the header.
    widths = set(map(len, body.values()))
    if separator != "," and widths == {len(names) + 1} and names[0]:
        names.insert(0, "")

    sampled = (cell for cells in body.values() for cell in _sample(cells))
    decimal = options.decimal or settled_mark(sampled)
    mark = decimal or ("." if separator == "," else _NO_MARK)
    # Labels are read as text, so that "007" stays; a space keeps "NA" from being a gap.
    labels = {names.index(n) for n in (options.label, options.identifier) if n in names}
    if holds_labels(names[0], [cells[0].strip() for cells in body.values()], 0):
        labels.add(0)
    skipped = min(body) - 1
    is_spaced = separator == " " or f"{separator} " in "".join(lines)

    def parse(width: int, by_path: bool) -> pd.DataFrame:
        """Read a path in parallel, or a stream, whose rows may outgrow the header."""
        # pandas reads in pieces, and one column's pieces may differ in type.
        quiet = warnings.catch_warnings(action="ignore", category=DtypeWarning)
        try:
            with quiet, opened() as stream:
                list(itertools.islice(_split(stream, separator), skipped))
                return pd.read_csv(
                    path.absolute() if by_path else stream,
                    # skiprows would be slower, and miscounts some line endings.
                    header=skipped - 1 if by_path and skipped else None,
                    sep=separator,
                    decimal=_NO_MARK if mark == separator else mark,
                    encoding=encoding,
                    names=range(width),
                    converters=dict.fromkeys(labels, "{} ".format) or None,
                    na_values=["", "NA"],
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=is_spaced,
                    # Pieces of a few long rows take up to twice the time.
                    low_memory=size > 4000 * max(map(len, lines)),
                )
        except ParserError as error:
            if by_path or "fields in line" in str(error):
                return parse(2 * width, False)
            raise csv.Error(str(error).strip()) from error

    frame = _numbered(parse(max(room, len(names)), is_plain), options, skipped)
    if frame.shape[1] > len(names):
        beyond = frame.iloc[:, len(names) :].dropna(how="all").map(as_text)
        if long := beyond.index[beyond.ne("").any(axis=1)].tolist():
            are_few = len(long) <= 8 < len(frame)
            findings.problem(
                f"Row(s) {name_columns(long)} have more cells than the table has named "
                "columns. Name every column, and put quotes around cells that contain "
                "the separator.",
                *[remedy("to leave them out", skip=long)] * are_few,
            )
        frame = frame.iloc[:, : len(names)].drop(long)
    return Cells(frame, names, decimal, separator, above=above)


def _choose_sheet(book: Any, sheet: str | None, findings: Findings) -> str:
    def holds_numbers(page: Any) -> bool:
        rows = page.iter_rows(max_row=50, min_col=2, max_col=50, values_only=True)
        cells = (as_text(cell).lstrip("-") for row in rows for cell in row)
        return sum(cell[:1].isdigit() for cell in cells) > 1

    if sheet in book.sheetnames:
        return str(sheet)
    tables = [page.title for page in book.worksheets if holds_numbers(page)]
    if sheet is None and len(tables) <= 1:
        return (tables or book.sheetnames)[0]
    raise findings.fatal(
        f"The sheets that hold numbers are {name_columns(tables)}."
        + (f" There is no sheet {sheet!r}." if sheet else ""),
        *(remedy("to read that one", sheet=name) for name in tables[:2]),
    )


def _read_excel(path: Path, options: Options, findings: Findings) -> Cells:
    from openpyxl import load_workbook

    def grid(book: Any) -> list[tuple[Any, ...]]:
        book[sheet].reset_dimensions()  # some programs record them wrongly
        return list(book[sheet].rows)

    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        if "[Content_Types].xml" not in archive.namelist():
            raise zipfile.BadZipFile("it holds no workbook")
    with closing(load_workbook(path, read_only=True)) as book:
        sheet = _choose_sheet(book, options.sheet, findings)
        written = grid(book)
    values = [[cell.value for cell in row] for row in written]
    if any(cell.data_type == "f" for row in written for cell in row):
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            # A formula that no spreadsheet has calculated has no value, and stays text.
            for row, results in zip(values, grid(book), strict=True):
                for j, cell in enumerate(results):
                    if cell.value is not None or cell.data_type == "str":
                        row[j] = cell.value
    columns = itertools.zip_longest(*values)  # the rows differ in length
    frame = _numbered(pd.DataFrame(columns, dtype=object).T, options)
    findings.note(f"The sheet is {sheet!r}.")
    head = frame.dropna(how="all").head(_SAMPLE_ROWS).itertuples()
    records = ((row, list(map(as_text, cells))) for row, *cells in head)
    names, body, above = _find_table(records, options, findings)
    names += [""] * (frame.shape[1] - len(names))
    return Cells(frame.loc[min(body) :], names, options.decimal, above=above)


def _typed_cells(labels: pd.DataFrame, data: pd.DataFrame, options: Options) -> Cells:
    """Put columns of labels before columns of data."""
    parts = [part.reset_index(drop=True) for part in (labels, data)]
    frame = _numbered(pd.concat(parts, axis=1, ignore_index=True), options)
    names = [as_text(name) for name in (*labels.columns, *data.columns)]
    return Cells(frame, names, options.decimal, n_labels=labels.shape[1])


def _read_parquet(path: Path, options: Options, findings: Findings) -> Cells:
    from pyarrow.parquet import read_metadata

    size = read_metadata(path)
    _check_size(8 * size.num_rows * size.num_columns)
    data = pd.read_parquet(path).copy()  # Arrow's own memory is read-only
    labels = data.index.to_frame().set_axis(data.index.names, axis=1)
    if isinstance(data.index, pd.RangeIndex) and data.index.name is None:
        labels = labels.iloc[:, :0]
    return _typed_cells(labels, data, options)


def _dense(
    matrix: Any, labels: pd.DataFrame, names: Sequence[str], findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the labels and data of a matrix, without its zero lines if it is large."""
    if hasattr(matrix, "tocsr"):
        matrix = matrix.tocsr()
        if 8 * np.prod(matrix.shape, dtype=float) > MAX_BYTES:
            rows, columns = (np.unique(found) for found in matrix.nonzero())
            _check_size(8 * len(rows) * len(columns))
            findings.note("Rows and columns of zeros are left out, to fit in memory.")
            matrix, labels = matrix[rows][:, columns], labels.iloc[rows]
            names = [names[j] for j in columns]
        matrix = matrix.toarray()
    return labels, pd.DataFrame(matrix, columns=names, copy=False)


def _read_matrix_market(path: Path, options: Options, findings: Findings) -> Cells:
    from scipy.io import mminfo, mmread

    def listed(length: int, *kinds: str) -> list[str] | None:
        """Return the names in a file beside the matrix, as Cell Ranger writes them."""
        prefix = path.name.partition("matrix")[0] if "matrix" in path.name else ""
        for kind, ending in itertools.product(kinds, (".tsv", ".tsv.gz")):
            if (file := path.with_name(prefix + kind + ending)).is_file():
                table = pd.read_table(file, header=None, dtype=str, na_filter=False)
                if len(table) == length:
                    findings.note(f"Names are taken from {file.name}.")
                    return table.iloc[:, :2].iloc[:, -1].tolist()
        return None

    n, p, entries, *_ = mminfo(path)
    _check_size(8 * max(entries, n, p))
    genes = listed(n, "features", "genes")
    labels = pd.DataFrame({"gene": genes} if genes else {"row": range(1, n + 1)})
    names = listed(p, "barcodes") or [f"V{j}" for j in range(1, p + 1)]
    return _typed_cells(*_dense(mmread(path), labels, names, findings), options)


def _read_anndata(path: Path, options: Options, findings: Findings) -> Cells:
    import anndata

    try:
        data = anndata.read_h5ad(path, backed="r")
    except (OSError, KeyError, TypeError) as error:
        raise findings.fatal(f"anndata cannot read the file: {error}.") from error
    with closing(data.file):
        if "X" not in data.file:
            raise findings.fatal("The file has no matrix X.")
        _check_size(8 * getattr(data.X, "size", 0))
        matrix = anndata.io.read_elem(data.file["X"])
    asked = [name for name in (options.identifier, options.label) if name in data.obs]
    if len(kinds := data.obs.select_dtypes("category").columns) and not asked:
        findings.note(
            f"The annotations {name_columns(kinds)} are not used.",
            remedy("to take one as the class", label=kinds[0]),
        )
    labels = data.obs[asked].reset_index(names="observation")
    return _typed_cells(*_dense(matrix, labels, data.var_names, findings), options)


_READERS = {
    ".xlsx": _read_excel,
    ".xlsm": _read_excel,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".mtx": _read_matrix_market,
    ".h5ad": _read_anndata,
}


def read_cells(path: Path, options: Options, findings: Findings) -> Cells:
    """Read a file in the format that its suffix names, or else as delimited text."""
    suffix = ".mtx" if path.name.endswith(".mtx.gz") else path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise findings.fatal(f"A {suffix} file is not read. Save it as CSV or .xlsx.")
    if not (size := path.stat().st_size):
        raise findings.fatal("The file is empty.")
    _check_size(size)
    try:
        return _READERS.get(suffix, _read_text)(path, options, findings)
    except UnicodeError as error:
        raise findings.fatal(
            f"The file is not {options.encoding} text.",
            remedy(
                "for CSV from Excel in Western Europe or America", encoding="cp1252"
            ),
            remedy("for Excel's Unicode text", encoding="utf-16"),
        ) from error
    except ImportError as error:
        extra = "cells" if suffix == ".h5ad" else "files"
        raise ImportError(f'{suffix} needs: pip install "srclib[{extra}]"') from error
    except _DAMAGE as error:
        raise findings.fatal(f"This is not a whole {suffix} file: {error}.") from error
    except csv.Error as error:
        raise findings.fatal(f"A quotation mark is never closed: {error}.") from error
