"""From a file to a covariance and sparse components, with the reasons."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import srclib  # its estimators load on first use, after the file has been checked
from srclib._core.checks import Array, check_count, name_columns
from srclib.report import checks
from srclib.tables import advice_on_prices, load
from srclib.tables.advice import Advice, Findings, Options
from srclib.tables.columns import Table

if TYPE_CHECKING:
    from srclib import SparseCovariance, SparsePCA

#: Half of a Gaussian law lies within this many standard deviations of its mean.
GAUSSIAN_QUARTILE = 0.6745

_COMPONENTS = 3
_EIGENVALUES = 30


def _unit_columns(values: Array) -> Array:
    """Scale the columns to length 1, with zeros in the gaps."""
    from srclib._core.linalg import unit_rows  # a mistake is reported without SciPy

    return unit_rows(np.nan_to_num(values).T).T


@dataclass(frozen=True)
class Analysis:
    """All that the report says about one file.

    Attributes
    ----------
    table : DataFrame of shape (n, p)
        The variables, with NaN in gaps, indexed by the rows' identifiers.
    classes : Series of shape (n,), or None
    clipped : DataFrame of shape (n, p)
        What is fitted and scored: `table`, with cells clipped if that was asked.
    wild_cells : DataFrame
        The suspicious cells, by their share of their column's variance.
    odd_rows : DataFrame
        The suspicious rows, by their share of the standardised variance.
    set_aside : ndarray of bool, of shape (n,)
        The rows that have no part in the estimates.
    covariance : SparseCovariance
    pca : SparsePCA
    notes : list of str
        What was done to the file.
    cautions : list of str
        What the reader should check.
    settings : dict
        The file's name and the options.
    """

    table: pd.DataFrame
    classes: pd.Series | None
    clipped: pd.DataFrame
    wild_cells: pd.DataFrame
    odd_rows: pd.DataFrame
    set_aside: NDArray[np.bool_]
    covariance: "SparseCovariance"
    pca: "SparsePCA"
    notes: list[Advice]
    cautions: list[Advice]
    settings: dict[str, Any]

    @cached_property
    def loadings(self) -> pd.DataFrame:
        """A row for each variable and a column for each component."""
        names = [f"component {j + 1}" for j in range(len(self.pca.components_))]
        return pd.DataFrame(self.pca.components_.T, self.table.columns, names)

    def largest_loadings(self, title: str, count: int) -> pd.Series:
        """Return a component's nonzero loadings, at most `count`, the largest first."""
        vector = self.loadings[title]
        return vector[vector != 0].sort_values(key=abs, ascending=False)[:count]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each observation and a column for each component."""
        scores = np.array(self.pca.transform(self.clipped))
        scores[self.table.isna().all(axis=1)] = np.nan
        return pd.DataFrame(scores, self.table.index, self.loadings.columns)

    @cached_property
    def components(self) -> pd.DataFrame:
        """Each component's count of variables, variance, share and upper bound."""
        summary = {
            "variables": self.pca.n_nonzero_,
            "variance": self.pca.explained_variance_,
            "upper bound": self.pca.upper_bound_,
            "share": self.pca.explained_variance_ratio_,
        }
        return pd.DataFrame(summary, self.loadings.columns)

    @cached_property
    def gaps(self) -> pd.Series:
        """The number of empty cells in each column that has any, the most first."""
        counts = self.table.isna().sum()
        return counts[counts > 0].sort_values(ascending=False, kind="stable")

    @cached_property
    def sizes(self) -> Array:
        """The cells' distances from their columns' medians, in robust deviations.

        Gaps are left out, and so are columns whose median deviation is 0.
        """
        values = self.table.to_numpy()
        deviations = np.abs(values - np.nanmedian(values, axis=0))
        spread = np.nanmedian(deviations, axis=0) / GAUSSIAN_QUARTILE
        sizes = deviations[:, spread > 0] / spread[spread > 0]
        return sizes[~np.isnan(sizes)]

    @cached_property
    def spectrum(self) -> pd.DataFrame:
        """The leading eigenvalues of the sample correlations, and of robust ones."""
        values = self.table.to_numpy()
        model = self.covariance
        units = np.where(model.constant_, np.inf, model.scale_)
        centred = (self.clipped.to_numpy() - model.location_) / units
        rows = {
            "sample covariance": (values - np.nanmean(values, axis=0)) / units,
            "spatial signs": _unit_columns(centred.T).T,
        }
        n, p = values.shape
        count = min(n - 1, p, _EIGENVALUES)
        spectra = {
            name: n * srclib.ImplicitCovariance(_unit_columns(Y)).eigenpairs(count)[0]
            for name, Y in rows.items()
        }
        return pd.DataFrame(spectra, range(1, count + 1))

    @property
    def noise_edge(self) -> float:
        """The limit of the largest eigenvalue when the variables are independent."""
        n, p = len(self.table), np.count_nonzero(~self.covariance.constant_)
        return float(1 + np.sqrt(p / n)) ** 2


def _name_rows(
    read: Table, options: Options, findings: Findings
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Index the rows by labels that mostly differ; labels that repeat are classes."""

    def only_counts(labels: pd.Series) -> bool:
        steps = pd.to_numeric(labels, errors="coerce").diff()[1:]
        asked = labels.name in (options.identifier, options.label)
        return not asked and labels[:1].isin(["0", "1"]).all() and steps.eq(1).all()

    identifiers = classes = None
    unused = []
    # Names tell more than a count of the rows, such as R and pandas write first.
    for labels in sorted(read.labels, key=only_counts):
        if labels.name == options.identifier:
            names_rows = True
        elif labels.name == options.label:
            names_rows = labels[labels != ""].is_unique and not options.identifier
        else:
            names_rows = 2 * labels[labels != ""].nunique() > len(labels)
        if options.label is False and not options.transpose:
            unused.append(labels.name)
        elif names_rows and identifiers is None:
            identifiers = labels
        elif not names_rows and classes is None:
            classes = labels
        else:
            unused.append(labels.name)
    if unused := list(filter(None, unused)):
        findings.note(f"Other columns of labels are left out: {name_columns(unused)}.")
    if identifiers is None:
        findings.note("No column names the rows, so they are numbered from 1.")
        index = read.values.index + 1
    else:
        index = pd.Index(identifiers, dtype=str).rename(identifiers.name or None)
        if index.name:
            findings.note(f"Column {index.name!r} names the rows; it is no variable.")
    if classes is not None:
        findings.note(f"{classes.name!r} gives the classes; it is no variable.")
        classes = classes.set_axis(index)
    return read.values.set_axis(index), classes


def _usable_columns(
    table: pd.DataFrame, most_variable: int | None, findings: Findings
) -> pd.DataFrame:
    if (empty := table.isna().all()).any():
        listed = name_columns(table.columns[empty])
        findings.note(f"Columns with no value at all are left out: {listed}.")
        table = table.loc[:, ~empty]
    if most_variable is not None and most_variable < table.shape[1]:
        findings.note(
            f"Of {table.shape[1]:,} variables, the {most_variable:,} with the largest "
            "variance are kept, as asked."
        )
        largest = np.argsort(-table.var().to_numpy(), kind="stable")[:most_variable]
        table = table.iloc[:, np.sort(largest)]
    return table


def _suspects(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the table with wild cells clipped, those cells, and the outlying rows."""
    from srclib.covariance.outliers import clip_cells, filter_and_clip

    values = table.to_numpy()
    clipped = clip_cells(values)
    i, j = np.nonzero(np.abs(clipped - values) > 0)
    odd = np.flatnonzero(filter_and_clip(values)[1])
    # Each cell's share of its column's sum of squares about the mean.
    shares = _unit_columns(values - np.nanmean(values, axis=0)) ** 2
    cells = {
        "row": table.index[i],
        "column": table.columns[j],
        "value": values[i, j],
        "clipped to": clipped[i, j],
        "share": shares[i, j],
    }
    rows = {"row": table.index[odd], "share": shares[odd].sum(axis=1) / shares.sum()}
    return (
        pd.DataFrame(clipped, table.index, table.columns),
        pd.DataFrame(cells).sort_values("share", ascending=False),
        pd.DataFrame(rows, odd).sort_values("share", ascending=False),
    )


def analyse(
    path: str | os.PathLike[str],
    *,
    n_components: int | str | None = None,
    n_nonzero: int | Sequence[int] | str = "auto",
    standardize: bool = True,
    base: str = "auto",
    most_variable: int | None = None,
    clip: bool = False,
    filter_outliers: bool = False,
    progress: Callable[[str], object] = lambda step: None,
    findings: Findings | None = None,
    **reading: Any,
) -> Analysis:
    """Read a file, and fit `SparseCovariance` and `SparsePCA` to it.

    One `ValueError` lists the file's problems. Columns that look like prices are
    one, until `returns` says what to do. Unless asked, no row is set aside and no
    cell is clipped or filled.

    Parameters
    ----------
    path : str or path
    n_components : int or "auto", optional
        By default 3, or p if that is less.
    n_nonzero : int, list of int or "auto", default "auto"
    standardize : bool, default True
        Take the components of the correlations, which do not depend on units.
    base : str, default "auto"
        As in `SparseCovariance`.
    most_variable : int, optional
        Keep only this many variables, those with the largest variance.
        A report takes at most 10,000.
    clip, filter_outliers : bool, default False
        Clip the suspicious cells, and set the suspicious rows aside.
    progress : callable, optional
        It is given the name of each step as that begins.
    findings : Findings, optional
        Problems found beforehand, to be reported with the file's.
    **reading
        The options of `read_table`; `missing` is "keep" by default.
    """
    findings = findings or Findings()
    options = Options(**reading)
    if most_variable is not None:
        check_count("most_variable", most_variable, 2)
    progress(f"Reading {Path(path).name}")
    table, classes = _name_rows(load(path, options, findings), options, findings)
    turned = [] if options.transpose else list(checks.looks_transposed(table))
    cautions = turned.copy()
    if options.returns is None and (prices := advice_on_prices(table)):
        findings.problems.append(prices)
    if not options.transform:
        cautions += checks.looks_like_counts(table)
    cautions += checks.looks_like_classes(table, classes is not None)
    cautions += checks.looks_like_labels(table)
    cautions += checks.looks_like_gap_codes(table)
    cautions += checks.looks_like_a_matrix(table)
    table = _usable_columns(table, most_variable, findings)
    checks.check_shape(table, options.transpose, findings)
    if n_components is None:
        asked = len(n_nonzero) if np.ndim(n_nonzero) else _COMPONENTS  # type: ignore[arg-type]
        n_components = min(asked, *table.shape)
    checks.check_counts(table, n_components, n_nonzero, findings)
    if findings.problems:
        findings.problems += cautions  # one of them may be the cause
        findings.check()

    n, p = table.shape
    doubt = ", though the table may need --transpose" * bool(turned)
    progress(f"Searching {n:,} rows of {p:,} variables for components{doubt}")
    with checks.in_the_commands_words(cautions):
        clipped, wild_cells, odd_rows = _suspects(table)
        clipped = clipped if clip else table
        set_aside = np.isin(np.arange(n), odd_rows.index) & filter_outliers
        pca = srclib.SparsePCA(
            n_components,
            n_nonzero=n_nonzero,
            covariance=srclib.SparseCovariance(base=base),
            standardize=standardize,
        ).fit(clipped[~set_aside])
        progress("Estimating the covariance")
        covariance = pca.covariance_estimator_
        covariance.covariance_  # noqa: B018 (it is formed, and may warn, on first use)
    settings = {
        "file": Path(path).name,
        "missing": options.missing,
        **reading,
        "n_components": len(pca.components_),
        "n_nonzero": pca.n_nonzero_.tolist(),
        "standardize": standardize,
        "most_variable": most_variable,
        "clip": clip,
        "filter_outliers": filter_outliers,
    }
    return Analysis(
        table,
        classes,
        clipped,
        wild_cells,
        odd_rows,
        set_aside,
        covariance,
        pca,
        findings.notes,
        cautions,
        settings,
    )
