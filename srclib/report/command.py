"""The command ``srclib``. It imports the library only once its flags are read."""

import atexit
import gc
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

try:
    import click
    from click import Choice, option
except ImportError:
    sys.exit('The command needs: pip install "srclib[report]"')

_DATES = ["day-first", "month-first", "year-first", "oldest-first", "newest-first"]
_MISSING = ["keep", "drop_rows", "drop_columns", "impute", "error"]
_version = click.version_option(package_name="srclib", message="srclib %(version)s")


def counts(text: str) -> Any:
    """Read 10, or 10,5,5, or auto."""
    if not re.fullmatch(r"auto|[1-9]\d*(, ?[1-9]\d*)*", text):
        raise click.BadParameter(f"{text!r} is not a count.")
    found = [text] if text == "auto" else [int(part) for part in text.split(",")]
    return found if "," in text else found[0]


@click.group()
@_version
def app() -> None:
    """Sparse PCA and sparse covariance estimation for wide, heavy-tailed data."""


# Two lines a flag are easier to read than the formatter's layout.
# fmt: off
@app.command(no_args_is_help=True)
@click.argument("file", type=Path)
@option("--out", type=Path, default="report", show_default=True, help="Where to write.")
@option("--label", help="The column of classes; with --transpose, the row.")
@option("--no-label", is_flag=True, help="The first column is a variable.")
@option("--identifier", "--id", help="The column that names the file's rows.")
@option("--drop", multiple=True, help="Columns to leave out, as in age,batch.")
@option("--transpose/--no-transpose", help="The variables are in rows.")
@option("--most-variable", type=click.IntRange(2),
        help="Keep this many variables, those of largest variance.")
@option("--returns", type=Choice(["log", "simple", "none"]),
        help="Turn prices into returns, in the order of their dates.")
@option("--dates", type=Choice(_DATES), help="How dates are written, or rows ordered.")
@option("--transform", type=Choice(["counts", "log", "log1p"]),
        help="Take logarithms; counts first normalises library sizes.")
@option("--missing", type=Choice(_MISSING), default="keep",
        help="What to do about empty cells. By default, keep them as gaps.")
@option("--na-values", multiple=True, help="Text or a number that marks an empty cell.")
@option("--clip/--no-clip", help="Pull suspicious cells in.")
@option("--filter-outliers/--no-filter-outliers", help="Set suspicious rows aside.")
@option("--n-components", type=counts, help="How many, or auto. By default 3.")
@option("--n-nonzero", type=counts, default="auto",
        help="Variables in each component: 10, or 10,5,5, or auto.")
@option("--standardize/--no-standardize", default=True,
        help="Take components of the correlations (default) or the covariance.")
@option("--base", type=Choice(["auto", "sample", "tyler"]), default="auto",
        help="Start from the sample covariance or Tyler's estimate.")
@option("--header/--no-header", default=None, help="The first row names the columns.")
@option("--skip", type=counts, multiple=True, help="Rows to leave out, as in 2,3.")
@option("--separator", type=lambda text: text.replace(r"\t", "\t"), metavar="TEXT",
        help=r"One character, or \t.")
@option("--decimal", type=Choice([".", ","]), help="The decimal mark.")
@option("--encoding", default="utf-8", help="Such as cp1252 or utf-16.")
@option("--sheet", help="The workbook's sheet.")
@option("--quiet", is_flag=True, help="Show no progress.")
@_version
def report(file: Path, out: Path, no_label: bool, quiet: bool, **given: Any) -> None:
    """Estimate a file's covariance and sparse components, and write a report.

    FILE is CSV or other delimited text, .xlsx, .parquet, .mtx or .h5ad.
    """
    from srclib._core.progress import bars_shown
    from srclib.report import analyse, check_folder, write_report
    from srclib.tables.advice import Advice, Findings, TableError

    def progress(step: str) -> None:
        if not quiet:
            click.echo(f"{step} ...", err=True)

    options = {name: value for name, value in given.items() if value not in (None, ())}
    if no_label:
        options["label"] = False
    if skip := given["skip"]:
        options["skip"] = [n for x in skip for n in (x if isinstance(x, list) else [x])]
    file, out, findings = file.expanduser(), out.expanduser(), Findings()
    try:
        check_folder(out)
    except (ValueError, OSError) as error:
        findings.problem(str(error))
    try:
        if not file.is_file():
            raise findings.fatal(f"There is no file {file}.")
        with bars_shown(not quiet):
            analysis = analyse(file, progress=progress, findings=findings, **options)
        progress("Drawing the figures and writing the files")
        page = write_report(analysis, out)
    except KeyboardInterrupt:
        sys.exit(130)
    except TableError as error:
        problems = error.args
    except (ValueError, OSError, ImportError, MemoryError) as error:
        problems = (*findings.problems, Advice(str(error) or type(error).__name__))
    else:
        for caution in analysis.cautions:
            click.echo(f"Caution: {caution.for_command()}", err=True)
        return print(f"Open {page.absolute()}")
    lines = "".join(f"\n- {problem.for_command()}" for problem in problems)
    click.echo(f"No report:{lines}", err=True)
    raise click.exceptions.Exit(1)
# fmt: on


def _as_flag(pair: re.Match[str]) -> str:
    flag, value = pair[1].replace("_", "-"), pair[2].strip("[]")
    switches = {"true": f"--{flag}", "false": f"--no-{flag}"}
    return switches.get(value.lower(), f"--{flag}={value}")


def main(words: list[str] | None = None) -> None:
    """Run the command. ``make report`` passes flags or name=value in SRCLIB_OPTIONS."""
    if words is None:
        words = sys.argv[1:]
        # The process is ours, and short. Searching the libraries' objects for garbage,
        # as they load and again at the exit, would take a fifth of a report's time.
        gc.disable()
        atexit.register(gc.freeze)
    try:
        more = shlex.split(os.environ.get("SRCLIB_OPTIONS", ""))
    except ValueError as error:
        sys.exit(f"No report: the options cannot be read: {error}.")
    more = [re.sub(r"^(\w+)=(.*)", _as_flag, word) for word in more]
    app([*words[:1], *more, *words[1:]], prog_name="srclib")


if __name__ == "__main__":
    main()
