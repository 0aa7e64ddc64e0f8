"""Read a user's file of numbers, as people and spreadsheets really save them.

`files` gives the cells and `columns` the table, which is then changed as asked:
returns in the order of time, logarithms, and gaps.
"""

import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from srclib._core.checks import name_columns
from srclib.tables.advice import Advice, Findings, Options, remedy
from srclib.tables.columns import Table, build_table
from srclib.tables.files import MAX_BYTES, read_cells

__all__ = ["MAX_BYTES", "PricesWarning", "read_table"]

_TIME_NAME = re.compile(r"\b(dat(e|um)|day|week|month|quarter|year|time|period)", re.I)
_DATE_LIKE = re.compile(
    r"^\d+\W+\w+\W+\d+|^(19|20)\d\d(\D|\d\d$|\d{4}$|$)|\W(19|20)\d\d\b|Q[1-4]\W*\d\d"
    r"|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d|^\d\d?[/.:-]\d\d?$",
    re.IGNORECASE,
)
# A random walk has an autocorrelation near 1, and goes twice as far in four steps.
_WALK_ROWS = 20
_WALK_CORRELATION = 0.7
_WALK_DRIFT = 1.3


class PricesWarning(UserWarning):
    """The columns look like prices, where returns were probably meant."""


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
    skip: int | Collection[int] = (),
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
    skip : int or list of int, optional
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
    if returns is None and (prices := advice_on_prices(values)):
        warnings.warn(str(prices), PricesWarning, stacklevel=2)
    values.attrs["notes"] = list(map(str, findings.notes))
    return values


def load(path: str | os.PathLike[str], options: Options, findings: Findings) -> Table:
    """Read and transform a file. Its problems are left in `findings`, if it can."""
    cells = read_cells(Path(path).expanduser(), options, findings)
    table = build_table(cells, options, findings)
    # A cell that could not be read is no gap, and has been reported already.
    missing = "keep" if findings.problems or table.is_full else options.missing
    if missing == "error":  # count the file's empty cells, not the returns'
        _treat_gaps(table.values, missing, findings)
    if options.returns in ("log", "simple"):
        returns, dates = options.returns, options.dates
        table.values = _take_returns(table, returns, dates, findings)
    if kind := options.transform:
        table.values = _take_logarithms(table.values, kind, findings)
    if missing != "error":
        table.values = _treat_gaps(table.values, missing, findings)
    table.labels = [labels.reindex(table.values.index) for labels in table.labels]
    return table


def holds_dates(labels: pd.Series) -> bool:
    """Tell whether labels are meant as times, whether or not they can be parsed."""
    sample = labels[labels != ""][:100]
    named = _TIME_NAME.search(str(labels.name).replace("_", " "))
    alike = sum(bool(_DATE_LIKE.search(label)) for label in sample)
    timed = named and sample.str.contains(r"\d").any()
    return bool(2 * alike > len(sample) or timed)


def _in_order(times: pd.Series) -> bool:
    return times.is_monotonic_increasing or times.is_monotonic_decreasing


def _readings(labels: pd.Series) -> dict[str, pd.Series]:
    """Return the times that the labels can mean, by the field that comes first."""

    def parse(form: str, **order: bool) -> pd.Series:
        return pd.to_datetime(labels, format=form, errors="coerce", utc=True, **order)

    if labels.str.fullmatch(r"\d+(\.\d+)?").all():
        # Years, serial days or digits run together: all three grow with time.
        numbers = labels.astype(float)
        sure = _in_order(numbers) or parse("%Y%m%d").notna().all()
        return {"": numbers} if sure else {}
    if labels.str.fullmatch(r"[A-Za-z]{3}-\d\d").all():  # a month, as Excel shows it
        months = parse("%b-%y")
        return {"": months} if months.notna().all() and _in_order(months) else {}
    leading = labels.str.extract(r"^(\d\d?)[-/. ]\d\d?[-/. ]\d+")[0].astype(float)
    if leading.isna().all():
        found = {"": parse("mixed")}
    else:
        # The parser swaps day and month where it must, so check what it put first.
        orders = {"day": {"dayfirst": True}, "month": {}, "year": {"yearfirst": True}}
        found = {}
        for field, order in orders.items():
            times = parse("mixed", **order)
            fits = (getattr(times.dt, field) % 100 == leading).all()
            if fits and (field != "year" or _in_order(times)):
                found[f"{field}-first"] = times
    # Without a year the parser takes year 1, and two digits wrap after a century.
    widest = np.inf if labels.str.contains(r"\d{4}").all() else 90
    return {
        first: times
        for first, times in found.items()
        if times.notna().all()
        and times.dt.year.min() > 1
        and times.dt.year.max() - times.dt.year.min() < widest
    }


def _time_order(table: Table, dates: str | None, findings: Findings) -> pd.Index:
    """Return the table's rows from the oldest to the newest."""
    rows = table.values.index
    if dates in ("oldest-first", "newest-first"):
        findings.note(f"The rows are taken to be {dates.replace('-', ' ')}, as asked.")
        return rows if dates == "oldest-first" else rows[::-1]
    newest = remedy("if the newest row is first", dates="newest-first")
    dated = list(filter(holds_dates, table.labels + table.dropped))
    if not dated:
        findings.note("There are no dates, so the first row counts as oldest.", newest)
        return rows
    labels = max(dated, key=pd.Series.nunique)
    with warnings.catch_warnings(action="ignore"):  # pandas warns of each guess
        readings = _readings(labels)
    if dates and "" not in readings:
        readings = {first: times for first, times in readings.items() if first == dates}
    orders = {}
    for first, times in readings.items():
        if _in_order(times) and times.nunique() > 1:
            orders[first] = rows if times.is_monotonic_increasing else rows[::-1]
        elif times.is_unique:
            orders[first] = times.sort_values().index
    examples = name_columns(labels[labels != ""].iloc[[0, -1]])
    if not orders:
        findings.problem(
            f"Labels such as {examples} look like dates, but cannot all be read and "
            "put in order: some are empty, repeated or in an unknown form.",
            remedy("if the oldest row is first", dates="oldest-first"),
            newest,
        )
        return rows
    order, *others = orders.values()
    if not all(map(order.equals, others)):
        findings.problem(
            f"In dates such as {examples}, day and month cannot be told apart, and "
            "the order of the rows depends on it.",
            *(remedy(f"if the {f.split('-')[0]} comes first", dates=f) for f in orders),
        )
    elif not order.equals(rows):
        findings.note("The rows are put in the order of their dates, oldest first.")
    if labels.duplicated().any():
        repeated = name_columns(labels[labels.duplicated()].unique())
        findings.note(f"Some dates have several rows, and all are used: {repeated}.")
    return order


def _is_outside(bad: pd.DataFrame, need: str, findings: Findings) -> bool:
    if len(names := bad.columns[bad.to_numpy().any(axis=0)]):
        few = len(names) <= 8 and len(names) < bad.shape[1] - 1
        findings.problem(
            f"{need}, unlike column(s) {name_columns(names)}.",
            *[remedy("to leave them out", drop=list(names))] * few,
        )
    return len(names) > 0


def _take_returns(
    table: Table, kind: str, dates: str | None, findings: Findings
) -> pd.DataFrame:
    """Return each row's change from the row before it in time."""
    prices = table.values.loc[_time_order(table, dates, findings)]
    if _is_outside(prices <= 0, "Returns need prices above zero", findings):
        return prices
    findings.note(f"Prices are turned into {kind} returns, from each row to the next.")
    ratios = (prices / prices.shift()).iloc[1:]
    return np.log(ratios) if kind == "log" else ratios - 1


def _take_logarithms(
    values: pd.DataFrame, kind: str, findings: Findings
) -> pd.DataFrame:
    """Return ln(x) or ln(1 + x), for counts after making the rows' totals equal."""
    if kind == "log":
        if _is_outside(values <= 0, "Logarithms need values above zero", findings):
            return values
        findings.note("Each value x is replaced by ln(x).")
        return np.log(values)
    if _is_outside(values < 0, "This transform needs values of 0 or more", findings):
        return values
    if kind == "counts":
        totals = values.sum(axis=1).where(lambda total: total > 0)
        values = values.mul((totals.median() / totals).fillna(1), axis=0)
        findings.note(
            f"Observations are scaled to the median total, {totals.median():,.0f}."
        )
    findings.note("Each value x is replaced by ln(1 + x).")
    return np.log1p(values)


def _treat_gaps(values: pd.DataFrame, missing: str, findings: Findings) -> pd.DataFrame:
    """Refuse, keep, drop or fill the empty cells."""
    if missing == "keep" or not (empty := np.isnan(values.to_numpy())).any():
        return values
    rows, columns = empty.any(axis=1), empty.any(axis=0)
    found = (
        f"{empty.sum():,} cell(s) are empty, in {rows.sum():,} row(s) and in "
        f"column(s) {name_columns(values.columns[columns])}"
    )
    keep = remedy("to leave them as gaps, which the estimators take", missing="keep")
    if missing == "error":
        findings.problem(f"{found}.", keep)
        return values
    if missing == "impute":
        findings.note(
            f"{found}; each is imputed by its column's median, which lowers the "
            "column's variance and its correlations.",
            keep,
        )
        if (blank := empty.all(axis=0)).any():
            listed = name_columns(values.columns[blank])
            findings.note(f"Columns with no value at all are dropped: {listed}.")
        values = values.loc[:, ~blank]
        return values.mask(empty[:, ~blank], values.median(), axis=1)
    if missing == "drop_rows":
        findings.note(f"{found}; those rows are dropped.")
        values = values.loc[~rows]
    else:
        findings.note(f"{found}; those {columns.sum():,} column(s) are dropped.")
        values = values.loc[:, ~columns]
    if values.empty:
        raise findings.fatal(f"{found}, so dropping them leaves nothing.", keep)
    return values


def advice_on_prices(values: pd.DataFrame) -> Advice | None:
    """Say so if most columns move like random walks."""
    sample = values.to_numpy()[-500:, :: max(values.shape[1] // 50, 1)]
    if len(sample) < _WALK_ROWS:
        return None
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        # Von Neumann's form of the autocorrelation, which a trend does not bias.
        steps = np.nanmean(np.diff(sample, axis=0) ** 2, axis=0)
        lag_one = 1 - steps / (2 * np.nanvar(sample, axis=0))
        half = np.isfinite(lag_one).sum() / 2
        if (walks := lag_one > _WALK_CORRELATION).sum() <= half:
            return None
        # Rows sorted by class correlate too, but do not drift further in four steps.
        one, four = (
            np.nanquantile(abs(sample[k:] - sample[:-k]), 0.75, 0) for k in (1, 4)
        )
        # Nor is it a walk if most steps are zero, as where rows share a town's values.
        walks &= np.nanmedian(abs(np.diff(sample, axis=0)), axis=0) > 0
    if (walks & (four > _WALK_DRIFT * one)).sum() <= half:
        return None
    positive = not (values <= 0).any(axis=None)
    return Advice(
        "The columns look like prices: each row is close to the one before (lag-one "
        f"autocorrelation {np.median(lag_one[walks]):.2f}), so the rows are not "
        "independent.",
        *[remedy("to take log returns", returns="log")] * positive,
        remedy("to keep the values", returns="none"),
    )
