"""From a file's cells to labels and variables, with numbers in any usual notation."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from srclib._core.checks import Array, name_columns
from srclib.tables.advice import Findings, Options, remedy

Mask = NDArray[np.bool_]

_GAPS = frozenset(["", "-", ".", "?", "#n/a", "n/a", "na", "nan", "none", "null"])
_TRUTH = {"true": 1.0, "false": 0.0}
_SPACERS = "'’ \u00a0\u2009\u202f"
#: By decimal mark: the numbers that are read, and what makes them plain.
_NOTATIONS = {
    mark: (
        re.compile(
            rf"[-+−]?([1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+(?![eE])"
            rf"|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][-+−]?\d+)?"
        ),
        str.maketrans(f"{mark}−", ".-", other + _SPACERS),
    )
    for mark, other in (".,", ",.")
}
# Wider than what is read, so that "$5" or "(2.5)" is reported, not taken for a name.
looks_numeric = re.compile(
    r"(?i)[-+−($€£ ]*(\d{1,3}([.,'’\s]\d{3})+([.,]\d*)?|\d+[.,]?\d*|[.,]\d+)"
    r"(e[-+−]?\d+)?[-)%€ ]*|true|false"
).fullmatch
is_whole = re.compile(r"[-+−]?\d+").fullmatch
_is_date = re.compile(r"(19|20)\d\d[01]\d[0-3]\d").fullmatch
_is_total = re.compile(r"(?i)(grand )?(total|sum|mean|average)s?:?").fullmatch
_names_labels = re.compile(
    r"(?i)(.*[ _.])?(id|date|day|week|month|year|time|timestamp|index|sample|subject"
    r"|patient|gene|rownames)|id[ _.].*"
).fullmatch
# In fewer rows, serial numbers or a row of sums can be chance.
_LONG_COUNT, _LONG_SUM = 20, 6


@dataclass(frozen=True)
class Cells:
    """A file's table: numbers where the format's reader found them, else text."""

    #: Indexed by the row's number in the file, with columns 0, 1, ...
    frame: pd.DataFrame
    #: One for each column; empty where the file gives none.
    names: list[str]
    decimal: str | None
    separator: str = ","
    #: How many of the first columns the format itself marks as labels.
    n_labels: int = 0
    #: The rows before the data, of which one may hold classes.
    above: dict[int, list[str]] = field(default_factory=dict)


@dataclass
class Table:
    """Observations by variables, and text about each observation."""

    #: Indexed by the observation's place in the file, from 0.
    values: pd.DataFrame
    #: Named columns of text with that index; those that options name come first.
    labels: list[pd.Series]
    #: Columns that were dropped as asked, which may still hold the dates.
    dropped: list[pd.Series]
    #: Every cell of the file's variables held a number, so none need be searched.
    is_full: bool


def to_number(cell: object, mark: str = ".") -> float:
    """Return a number as it is, text read with the decimal mark, or else NaN."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, float | int | Decimal) else np.nan
    written, plain = _NOTATIONS[mark]
    if written.fullmatch(cell := cell.strip()):
        return float(cell.translate(plain))
    return _TRUTH.get(cell.lower(), np.nan)


def settled_mark(cells: Iterable[str], enough: int = 20) -> str | None:
    """Return the decimal mark of most cells that can be read in only one way."""
    votes: Counter[str] = Counter()
    for cell in (cell for cell in cells if "." in cell or "," in cell):
        marks = [mark for mark in ".," if _NOTATIONS[mark][0].fullmatch(cell)]
        if len(marks) == 1:
            votes.update(marks)
            if votes[marks[0]] == enough:
                break
    return max(".,", key=votes.__getitem__) if votes else None


def as_text(cell: object) -> str:
    """Return a cell as a label: without outer spaces, or the midnight of a date."""
    return "" if pd.isna(cell) else str(cell).strip().removesuffix(" 00:00:00")


def _texts(cells: pd.Series) -> pd.Series:
    """Do `as_text` for a whole column, ten times faster."""
    texts = cells.astype(str).mask(cells.isna(), "")
    return texts.str.strip().str.removesuffix(" 00:00:00")


def _holds_words(cells: Iterable[str]) -> bool:
    """Tell names from a variable with a word that repeats, or limits such as "<0.2"."""
    filled = [cell for cell in cells if cell.lower() not in _GAPS]
    words = [cell for cell in filled if not looks_numeric(cell)]
    names = {word for word in words if word[0] not in "<>≤≥"}
    return len(words) == len(filled) or len(names) > len(filled) / 2


def holds_labels(name: str, cells: list[str], least_steps: int = _LONG_COUNT) -> bool:
    """Tell from its first cells whether a first column names the rows."""
    if not (cells := [cell for cell in cells if cell.lower() not in _GAPS]):
        return False
    if name in ("", "Unnamed: 0") or _holds_words(cells):
        return True
    if not all(map(is_whole, cells)):
        return False
    steps = np.diff(list(map(to_number, cells)))
    counts = len(steps) >= max(least_steps, 1) and np.median(steps) in (1, -1)
    serial = counts and (steps * steps[0] > 0).all()
    return bool(serial or _names_labels(name) or all(map(_is_date, cells)))


def _label_columns(cells: Cells, unused: Collection[int], options: Options) -> list:
    """Return the columns that are labels whatever they hold, in order of precedence."""
    names = cells.names
    found = [names.index(n) for n in (options.label, options.identifier) if n in names]
    found += range(cells.n_labels)
    first = next((j for j in range(len(names) - 1) if j not in unused), None)
    if options.label is not False and first is not None:
        head = list(map(as_text, cells.frame[first][:100].tolist()))
        found += [first] * holds_labels(names[first], head)
        found += [names.index(n) for n in ("date", "Date", "DATE") if n in names]
    return [j for j in dict.fromkeys(found) if j not in unused]


def _decimal_mark(written: pd.DataFrame, cells: Cells, findings: Findings) -> str:
    """Return the mark of numbers written as text; ask if 1,234 leaves it in doubt."""
    text = [c.strip() if isinstance(c, str) else "" for c in written.to_numpy().flat]
    if mark := cells.decimal or settled_mark(text):
        return mark
    # A point marks thousands only where commas are decimal, and so do not separate.
    either = "," if cells.separator in ", " else "[.,]"
    doubts = map(re.compile(rf"[-+−]?[1-9]\d{{0,2}}{either}\d{{3}}").fullmatch, text)
    if doubt := next(filter(None, doubts), None):
        i, j = divmod(text.index(cell := doubt[0]), written.shape[1])
        findings.problem(
            f"{cell!r} in column {cells.names[written.columns[j]]!r}, row "
            f"{written.index[i]}, can be read in two ways.",
            *(remedy(f"for {to_number(cell, m):g}", decimal=m) for m in ".,"),
        )
    return "."


def _read_numbers(
    frame: pd.DataFrame, cells: Cells, options: Options, findings: Findings
) -> tuple[Array, Mask, Mask]:
    """Return the numbers, where there is one, and where a cell is not even a gap."""
    typed = np.array([dtype.kind in "fiub" for dtype in frame.dtypes], bool)
    faults = np.zeros(frame.shape, bool, "F")
    if typed.all():
        values = frame.to_numpy(float)
        values.setflags(write=True)  # pandas guards a view, but the frame is ours
    else:
        text = frame.loc[:, ~typed]
        written = text.to_numpy(object, na_value="")
        mark = _decimal_mark(text, cells, findings)
        values = np.empty(frame.shape, order="F")
        values[:, typed] = frame.loc[:, typed].to_numpy(float)
        values[:, ~typed] = np.frompyfunc(to_number, 2, 1)(written, mark)
        unread = np.isnan(values[:, ~typed])
        unread[unread] = [as_text(c).lower() not in _GAPS for c in written[unread]]
        faults[:, ~typed] = unread
    read = np.isfinite(values)
    if not read.all() and (infinite := np.isinf(values)).any():
        values, faults = np.where(read, values, np.nan), faults | infinite
    for gap in options.na_values:
        found = values == to_number(gap, cells.decimal or ".")
        found[faults] = [as_text(c) == gap for c in frame.to_numpy(object)[faults]]
        values[found], read[found], faults[found] = np.nan, False, False
    return values, read, faults


def _report_faults(
    frame: pd.DataFrame, faults: Mask, titles: list[str], findings: Findings
) -> None:
    """Name the cells that are not numbers, column by column, and the ways out."""
    faulty = np.flatnonzero(faults.any(axis=0))
    for j in faulty[:10]:
        column = frame.iloc[faults[:, j], j]
        words, (row, *others) = list(dict.fromkeys(_texts(column))), column.index
        cause = "is not a plain, finite number"
        if words[0].startswith("="):
            cause = "is a formula without a value; save the file from a spreadsheet"
        elif settled_mark(words[:1]):
            cause = "has another decimal mark than the other numbers"
        may_be_gaps = len(words) <= 3 and not any(map(looks_numeric, words))
        findings.problem(
            f"Column {titles[j]!r}, row {row}: {words[0][:40]!r} {cause}."
            + f" See also row(s) {name_columns(others)}." * bool(others),
            *[remedy("to read it as a gap", na_values=words)] * may_be_gaps,
            remedy("to leave the column out", drop=[titles[j]]),
            *[remedy("to leave the row out", skip=[row, *others])] * (len(others) < 3),
        )
    if rest := [titles[j] for j in faulty[10:]]:
        findings.problem(f"Column(s) {name_columns(rest)} also have such cells.")


def _data_rows(values: Array, filled: Mask, first: Any, findings: Findings) -> Mask:
    """Leave out empty rows, and footnotes and totals below the table."""
    end, n = np.flatnonzero(filled)[-1], filled.sum() - 1
    kept = filled.copy()
    kept[~filled] = first[~filled] != ""
    if kept[end + 1 :].any():
        below = name_columns(filter(None, first[end + 1 :]), 3)
        findings.note(f"Rows without numbers below the table are left out: {below}.")
        kept[end + 1 :] = False

    def sums_up(column: Array, times: int = 1, slack: float = 1e-3) -> bool:
        total = np.nansum(column[:end])
        return total != 0 and abs(times * column[end] - total) <= slack * abs(total)

    columns = values.T[:40]
    if (n >= _LONG_SUM and all(map(sums_up, columns))) or (
        _is_total(first[end])
        and any(sums_up(c) or sums_up(c, n, 0.01) for c in columns)
    ):
        findings.note("The last row sums up the others, and is left out.")
        kept[end] = False
    return kept


def _named(values: Array, names: list[str], findings: Findings) -> pd.DataFrame:
    """Give the columns their names, and number those that repeat."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        findings.note(f"Repeated names are numbered: {name_columns(repeated)}.")
    columns = pd.Index(names)
    while repeated and columns.has_duplicates:
        counts = columns.to_series().groupby(level=0).cumcount().to_numpy() + 1
        columns = columns.where(counts == 1, columns + [f" ({c})" for c in counts])
    return pd.DataFrame(values, None, columns, copy=False)


def _check_names(
    asked: list[tuple[str, Any]], known: list[str], rows: Any, findings: Findings
) -> None:
    for option, name in asked:
        if isinstance(name, str) and name not in known:
            guesses = (f" Is {c!r} meant?" for c in get_close_matches(name, known, 1))
            findings.problem(
                f"The option {option} names {name!r}, but the columns are "
                f"{name_columns(known)}.{''.join(guesses)}",
                *[remedy("as a row has that name", transpose=True)] * (name in rows),
            )


def build_table(cells: Cells, options: Options, findings: Findings) -> Table:
    """Return the observations, with NaN for gaps and for the cells with a problem."""
    frame, names, turned = cells.frame, cells.names, options.transpose
    titles = [name or f"column {j + 1}" for j, name in enumerate(names)]
    known = {*titles, *(_texts(frame[0]) if turned else [])}
    drop = [p for n in options.drop for p in ([n] if n in known else n.split(","))]
    if drop:
        findings.note(f"Dropped as asked: {name_columns(drop)}.")
    dropped = [j for j, title in enumerate(titles) if title in drop]
    # An unnamed, empty column is only a margin.
    margins = [j for j, n in enumerate(names) if not (n or any(map(as_text, frame[j])))]
    labels = _label_columns(cells, {*margins, *dropped}, options)
    for row, above in cells.above.items():
        if turned and above[0].strip() == options.label != names[0]:
            extra = pd.DataFrame([above], [row]).reindex(columns=frame.columns)
            frame = pd.concat([extra, frame.astype(object)])

    # Columns: each is a variable, or else is kept as text.
    texts = {j: _texts(frame[j]) for j in (*labels, *dropped, *margins)}
    for j in texts:  # several times faster than dropping them from a wide frame
        frame.isetitem(j, 0.0)
    values, read, faults = _read_numbers(frame, cells, options, findings)
    for j in np.flatnonzero(faults.any(axis=0)).tolist():
        is_mostly_text = faults[:, j].sum() > read[:, j].sum()
        if is_mostly_text and _holds_words(column := _texts(frame[j])):
            texts[j], faults[:, j] = column, False
            labels.append(j)
    read[:, list(texts)] = False
    used = [j for j in range(len(names)) if j not in texts]
    text_is_first = used[:1] == [len(texts)]  # then a slice saves a copy
    values = values[:, len(texts) :] if text_is_first else values[:, used]
    filled = np.asarray(read.any(axis=1))
    is_full = bool(np.count_nonzero(read) == values.size)
    first = texts[labels[0]].array if labels else np.full(len(frame), "")
    asked = [("label", options.label), ("identifier", options.identifier)]
    asked += [("drop", name) for name in drop]
    _check_names(asked, [*titles, *first] if turned else titles, first, findings)

    # Rows: one of text holds classes if the variables are in rows, else often units.
    wordy, unwanted = ~filled, np.zeros_like(filled)
    wordy[wordy] = faults[wordy].sum(axis=1) > 1
    if turned:
        first = np.asarray(first, object)
        unwanted = np.isin(first, drop)
        wordy = (wordy | (first == options.label)) & ~unwanted
    elif rows := frame.index[wordy].tolist():
        turn = remedy("if they hold classes, with variables in rows", transpose=True)
        findings.problem(
            f"Row(s) {name_columns(rows)} hold text where numbers are expected.",
            *[turn] * bool(labels),
            remedy("to leave them out", skip=rows),
        )
    faults[wordy | unwanted] = False
    _report_faults(frame, faults, titles, findings)
    if not filled.any():
        findings.check()
        raise findings.fatal(
            f"No column holds numbers; the columns are {name_columns(names, 3)}. If "
            "they are split wrongly, set the option separator."
        )
    kept = _data_rows(values, filled, first, findings) & ~wordy & ~unwanted
    values, headings = values if kept.all() else values[kept], [titles[j] for j in used]
    if not turned:
        about = [
            pd.Series(texts[j].array[kept], name=names[j]) for j in (*labels, *dropped)
        ]
        table = _named(values, headings, findings)
        return Table(table, about[: len(labels)], about[len(labels) :], is_full)

    findings.note("The table is transposed: the file's rows are the variables.")
    if unused := [titles[j] for j in labels[1:]]:
        findings.note(f"Columns of text are left out: {name_columns(unused)}.")
    variables = [first[i] or f"row {frame.index[i]}" for i in np.flatnonzero(kept)]
    about = [pd.Series(headings, name="")]
    for i in np.flatnonzero(wordy):
        classes = pd.Series(_texts(frame.iloc[i, used]).array, name=first[i])
        about.insert(0 if first[i] == options.label else len(about), classes)
    return Table(_named(values.T, variables, findings), about, [], is_full)
