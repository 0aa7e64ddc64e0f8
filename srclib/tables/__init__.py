"""Read a user's file of numbers, as people and spreadsheets really save them."""

import os
import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from srclib._core.checks import name_columns
from srclib.tables import transforms
from srclib.tables.advice import Findings, Options
from srclib.tables.columns import Table, build_table
from srclib.tables.files import MAX_BYTES, read_cells

__all__ = ["MAX_BYTES", "PricesWarning", "read_table"]


class PricesWarning(UserWarning):
    """The columns look like prices, where returns were probably meant."""


def load(path: str | os.PathLike[str], options: Options, findings: Findings) -> Table:
    """Read and transform a file. Its problems are left in `findings`, if it can."""
    cells = read_cells(Path(path).expanduser(), options, findings)
    table = build_table(cells, options, findings)
    # A cell that could not be read is no gap, and has been reported already.
    missing = "keep" if findings.problems or table.is_full else options.missing
    if missing == "error":  # count the file's empty cells, not the returns'
        transforms.treat_gaps(table.values, missing, findings)
    if options.returns in ("log", "simple"):
        returns, dates = options.returns, options.dates
        table.values = transforms.take_returns(table, returns, dates, findings)
    if kind := options.transform:
        table.values = transforms.take_logarithms(table.values, kind, findings)
    if missing != "error":
        table.values = transforms.treat_gaps(table.values, missing, findings)
    table.labels = [labels.reindex(table.values.index) for labels in table.labels]
    return table


def read_table(
    path: str | os.PathLike[str],
    *,
    label: str | bool | None = None,
    identifier: str | None = None,
    drop: str | Collection[str] = (),
    missing: str = "error",
    na_values: str | Collection[str] = (),
    returns: str | None = None,
    dates: str | None = None,
    transform: str | None = None,
    transpose: bool = False,
    header: bool | None = None,
    skip: Collection[int] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    r"""Read a table of numbers from text, .xlsx, Parquet, Matrix Market or .h5ad.

    The separator, the decimal mark and the header are found from the file. Titles,
    empty rows, footnotes, a row of totals and columns of text are left out. One
    `ValueError` lists the file's problems, with the options that settle them.
    Text and Matrix Market may be gzipped. A file may hold 500 MB once unpacked;
    Parquet, Matrix Market and .h5ad count 8 bytes a cell.

    Parameters
    ----------
    path : str or path
    label : str or False, optional
        The column that labels the rows, or False for none. By default it is the first
        column if that holds dates, names or serial numbers, else the first of text.
        In .h5ad it may be a column of ``obs``.
    identifier : str, optional
        A column that names the file's rows, where `label` gives their classes.
    drop : str or list of str, optional
        Columns to leave out; with `transpose`, rows too.
    missing : {"error", "keep", "drop_rows", "drop_columns", "impute"}, default "error"
        What to do about empty cells. "keep" gives NaN, which both estimators take.
        "impute" gives the column's median, which lowers variances and correlations.
    na_values : str or list of str, optional
        What stands for an empty cell, such as "<LOD" or "-999", beside "NA" and its
        like.
    returns : {"log", "simple", "none"}, optional
        Turn prices :math:`P_t` into :math:`\ln(P_t/P_{t-1})` or
        :math:`P_t/P_{t-1} - 1`, after ordering the rows by their dates. Without dates
        the first row is the oldest. By default the values are kept, with a warning if
        they look like prices.
    dates : str, optional
        For `returns`: "day-first", "month-first" or "year-first" says how to read
        01/02/03. "oldest-first" or "newest-first" gives the order of the rows instead.
    transform : {"counts", "log", "log1p"}, optional
        "log" takes :math:`\ln x` and "log1p" takes :math:`\ln(1 + x)`. "counts" scales
        each observation to the median total (its library size), then takes "log1p".
    transpose : bool, default False
        The file has variables in rows. `label` then names a row of classes, or the
        column with the variables' names.
    header : bool, optional
        Whether the first row of the table names the columns.
    skip : list of int, optional
        Rows of the file to leave out, counted from 1 as in a spreadsheet.
    separator : str, optional
        One character, by default a comma, semicolon, tab, bar or space.
    decimal : {".", ","}, optional
        The decimal mark of numbers written as text; the other may separate thousands.
    encoding : str, default "utf-8"
    sheet : str, optional
        By default the workbook's only sheet of numbers.

    Returns
    -------
    DataFrame of shape (n, p)
        Finite float64 values, or NaN in gaps that are kept. The index holds the row
        labels as text, and ``attrs["notes"]`` lists what was left out or changed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "weights.csv")
    ...     _ = path.write_text("My data\n\n;a;b\nfirst;1,5;2\nsecond;-3;1.000,25\n")
    ...     read_table(path)
              a        b
    first   1.5     2.00
    second -3.0  1000.25
    """
    options = Options(**{name: v for name, v in locals().items() if name != "path"})
    findings = Findings()
    table = load(path, options, findings)
    findings.check()
    values, unused = table.values, table.labels
    if unused and (label is not False or transpose):
        labels, *unused = unused
        values.index = pd.Index(labels, dtype=str).rename(labels.name or None)
        if not transpose:
            title = repr(labels.name) if labels.name else "1"
            findings.note(f"Column {title} labels the rows; it is no variable.")
    if left_out := [labels.name for labels in unused if labels.name]:
        findings.note(f"Columns of text are left out: {name_columns(left_out)}.")
        warnings.warn(str(findings.notes[-1]), stacklevel=2)
    if returns is None and (prices := transforms.advice_on_prices(values)):
        warnings.warn(str(prices), PricesWarning, stacklevel=2)
    values.attrs["notes"] = list(map(str, findings.notes))
    return values
