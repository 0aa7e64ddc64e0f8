"""Check that a table suits a report, and name the remedy where it may not."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from srclib._core.checks import check_count, name_columns
from srclib.tables import holds_dates
from srclib.tables.advice import Advice, Findings, TableError, as_flags, remedy

#: The covariance of this many variables makes a CSV file of about 1.5 GB.
MAX_VARIABLES = 10_000

_FEWEST_ROWS = 5
_VARIABLE = re.compile(
    r"(^|[\W_])(gene|symbol|probe|feature|protein|transcript|metabolite|variable|otu"
    r"|asv|taxon|ens[a-z]*g|ensembl|g(?=\d))s?(id|name)?($|[\W_\d])",
    re.IGNORECASE,
)
_OBSERVATION = re.compile(
    r"^(sample|patient|subject|cell|gsm|srr)[\W_]?\d|^[ACGT]{12}", re.IGNORECASE
)
_CLASS = re.compile(
    r"(.*[\W_])?(target|class|label|group|type|category|cluster|diagnosis|batch|y)",
    re.IGNORECASE,
)
_MOST_CLASSES = 20
_GAP_CODES = (-9999, -999, -99, 99, 999, 9999)
_LABEL = re.compile(r"(.*[\W_])?id|id[\W_].*|year|month|day|date", re.IGNORECASE)
# The estimators speak of X and of their arguments. A user's quoted names must stay.
_PYTHON = re.compile(r"""(?<!\w)(['"]).*?\1|\b(\w+)=('\w+'|True)|\bX\b""")


def check_shape(table: pd.DataFrame, transposed: bool, findings: Findings) -> None:
    """Record too few rows or values, and too many variables."""
    n, p = table.shape
    varying = (table.max() > table.min()).sum()
    if n < _FEWEST_ROWS or varying < 2:
        turn = remedy("to swap rows and columns", transpose=not transposed)
        findings.problem(
            f"The table has {n:,} row(s) and {varying:,} column(s) that vary; a report "
            f"needs {_FEWEST_ROWS} and 2.",
            *[turn] * (p >= _FEWEST_ROWS and n >= 2),
        )
    elif len(scarce := table.columns[table.count() < _FEWEST_ROWS]):
        findings.problem(
            f"Column(s) {name_columns(scarce)} have fewer than {_FEWEST_ROWS} values.",
            remedy("to leave them out", drop=list(scarce)),
        )
    if p > MAX_VARIABLES:
        findings.problem(
            f"The table has {p:,} variables; the report's dense covariance allows "
            f"{MAX_VARIABLES:,}.",
            remedy("to keep those of largest variance", most_variable=2000),
        )


def check_counts(
    table: pd.DataFrame, n_components: object, n_nonzero: Any, findings: Findings
) -> None:
    """Record numbers of components or of their variables that cannot be met."""
    most, p = min(table.shape), table.shape[1]
    if n_components != "auto" and check_count("n_components", n_components) > most:
        findings.problem(
            f"The table allows at most {most} components.",
            remedy("for that many", n_components=most),
        )
    if np.ndim(n_nonzero) and len(n_nonzero) != n_components:
        findings.problem(
            f"There are {len(n_nonzero)} counts of variables, one for each component.",
            remedy("to match them", n_components=len(n_nonzero)),
        )
    if not isinstance(n_nonzero, str) and np.max(n_nonzero) > p:
        findings.problem(
            f"A component cannot have more than the table's {p:,} variables.",
            remedy("to have all", n_nonzero=p),
        )


def _most(pattern: re.Pattern[str], names: pd.Index) -> bool:
    return bool(np.mean([bool(pattern.search(str(n))) for n in names[:200]]) > 0.5)


def looks_transposed(table: pd.DataFrame) -> Iterator[Advice]:
    """Judge from the names, or from named rows that each have their own level."""
    n, p = table.shape
    rows, columns = table.index, table.columns
    if _VARIABLE.search(rows.name or ""):
        sign = f"its first column is called {rows.name!r}"
    elif _most(_VARIABLE, rows):
        sign = f"its rows have names such as {rows[0]!r}"
    elif _most(_OBSERVATION, columns) or holds_dates(pd.Series(columns, name="")):
        sign = f"its columns have names such as {columns[0]!r}"
    elif n > 5 * p and _most(re.compile(r"^[^\W\d]"), rows):
        sample = table.iloc[:2000, :50]
        levels = sample.stack().rank().unstack()
        if not levels.mean(axis=1).var() > levels.stack().var() / 2:
            return
        sign = "it has many named rows, each at its own level in all the columns"
    else:
        return
    yield Advice(
        f"The table may be the wrong way round: {sign}. Its {n:,} rows count as "
        f"observations, and its {p:,} columns as variables.",
        remedy("if the variables are in rows", transpose=True),
    )


def looks_like_counts(table: pd.DataFrame) -> Iterator[Advice]:
    """Tell counts by their long right tail; ratings and pixels share a ceiling."""
    values = table.to_numpy()
    seen = values[np.abs(values) > 0]
    whole = seen.size and seen.min() > 0 and (seen == seen.round()).all()
    if not (whole and table.shape[1] >= 10 and seen.max() > 3 * seen.mean()):
        return
    ceilings = table.max().value_counts(normalize=True)
    if ceilings.iloc[0] <= 0.5 or ceilings.index[0] <= 2:  # rare genes reach 1 or 2
        totals = np.nansum(values, axis=1)
        yield Advice(
            "Every value is a whole number of 0 or more, as raw counts are, and the "
            f"rows' totals run from {totals.min():,.0f} to {totals.max():,.0f}. In "
            "counts, a component can be just the library size (sequencing depth).",
            remedy("to even out the totals and take logarithms", transform="counts"),
        )


def looks_like_classes(table: pd.DataFrame, has_classes: bool) -> Iterator[Advice]:
    """Name columns of a few whole numbers, unless most columns are whole numbers."""
    values = table.to_numpy()
    whole = table.loc[:, ~(values > np.floor(values)).any(axis=0)]
    if 2 * whole.shape[1] > table.shape[1]:
        whole = whole.loc[:, [bool(_CLASS.fullmatch(name)) for name in whole]]
    few = whole.columns[whole.nunique().between(2, min(_MOST_CLASSES, len(table) // 2))]
    if len(few):
        ends = table.columns[[0, -1]]
        best = max(few, key=lambda name: (bool(_CLASS.fullmatch(name)), name in ends))
        yield Advice(
            f"Column(s) {name_columns([best, *few.drop(best)])} hold only a few whole "
            "numbers, as a class would, but count as variables.",
            *[remedy("if that is the class", label=best)] * (not has_classes),
            remedy("to leave it out", drop=[best]),
        )


def looks_like_labels(table: pd.DataFrame) -> Iterator[Advice]:
    """Name columns of whole numbers that are called an identifier or a date."""
    named = table.loc[:, [bool(_LABEL.fullmatch(name)) for name in table]]
    if found := list(named.columns[~(named % 1 > 0).any()]):
        yield Advice(
            f"Column(s) {name_columns(found)} are named like identifiers or dates, but "
            "count as variables.",
            remedy("to leave them out", drop=found),
        )


def looks_like_gap_codes(table: pd.DataFrame) -> Iterator[Advice]:
    """Name a code such as -999 that lies far beyond the rest of its column."""
    values = table.to_numpy()
    for code in _GAP_CODES:
        coded = values == code
        alone = ~(~coded & (np.abs(values) > abs(code) / 2)).any(axis=0)
        if len(names := table.columns[alone & (coded.sum(axis=0) > 1)]):
            yield Advice(
                f"In column(s) {name_columns(names)}, {code} repeats and lies far from "
                "all other values, as a code for a gap would. It counts as a number.",
                remedy("to read it as a gap, in every column", na_values=[str(code)]),
            )


def looks_like_a_matrix(table: pd.DataFrame) -> Iterator[Advice]:
    """Tell correlations, covariances or distances from observations."""
    n, p = table.shape
    if n == p > 2 and np.allclose(table, table.T, rtol=1e-3, atol=0, equal_nan=True):
        yield Advice(
            "The table is square and symmetric, as a matrix of correlations is, but "
            "its rows count as observations. Give the file of observations instead; in "
            "Python, SparsePCA can take the matrix."
        )


def _as_flag(found: re.Match[str]) -> str:
    quote, name, value = found.groups()
    if not name:
        return found[0] if quote else "the table" if found.start() else "The table"
    # The estimator's filter also clips, and its warnings recommend it for that.
    name = "clip" if name == "filter_outliers" else name
    return as_flags({name: value == "True" or value.strip("'")})


@contextmanager
def in_the_commands_words(cautions: list[Advice]) -> Iterator[None]:
    """Add the estimators' warnings to `cautions`, and reword their errors too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except ValueError as error:
            raise TableError(Advice(_PYTHON.sub(_as_flag, str(error)))) from error
    said = (str(w.message) for w in caught if issubclass(w.category, UserWarning))
    # Both estimators name the constant columns.
    once = dict.fromkeys(text for text in said if not text.startswith("Constant col"))
    cautions += (Advice(_PYTHON.sub(_as_flag, text)) for text in once)
