"""The options of `read_table`, and findings about a file that name them as remedies."""

import codecs
import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from srclib._core.checks import check_choice, check_count

#: What some options would do, and the options.
Remedy = tuple[str, dict[str, Any]]

_CHOICES = {
    "returns": ("log", "simple", "none"),
    "dates": ("day-first", "month-first", "year-first", "oldest-first", "newest-first"),
    "transform": ("counts", "log", "log1p"),
    "decimal": (".", ","),
}
_MISSING = ("error", "keep", "drop_rows", "drop_columns", "impute")


@dataclass
class Options:
    """The options of `read_table`, checked, with the report's defaults."""

    label: str | bool | None = None
    identifier: str | None = None
    drop: Collection[str] = ()
    missing: str = "keep"
    na_values: Collection[str] = ()
    returns: str | None = None
    dates: str | None = None
    transform: str | None = None
    transpose: bool = False
    header: bool | None = None
    skip: Collection[int] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, _MISSING)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)
        separator, label, encoding = self.separator, self.label, self.encoding
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"{separator=} is not allowed; use one character.")
        if not (label is None or label is False or isinstance(label, str)):
            raise ValueError(f"{label=} is not allowed; use a name or False.")
        try:
            codecs.lookup(encoding)
        except LookupError as error:
            raise ValueError(f"{encoding=} is unknown; try 'cp1252'.") from error
        self.drop, self.na_values = (
            [names] if isinstance(names, str) else list(names)
            for names in (self.drop, self.na_values)
        )
        rows = self.skip if isinstance(self.skip, Iterable) else [self.skip]
        self.skip = {check_count("skip", row) for row in rows}


def remedy(effect: str, **options: Any) -> Remedy:
    """Pair options with words such as "to leave it out"."""
    return effect, options


def _as_arguments(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def as_flags(options: dict[str, Any]) -> str:
    """Spell options as they are typed in a shell."""
    words = []
    for name, values in options.items():
        flag = name.replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                # Apart from its flag, such a value could be taken for another option.
                joint = "=" if "=" in str(value) or str(value)[:1] == "-" else " "
                words.append(f"--{flag}{joint}{shlex.quote(str(value))}")
    return " ".join(words)


def _sentences(finding: str, remedies: Collection[Remedy], spell: Callable) -> str:
    ways = ", or ".join(f"{spell(options)} {effect}" for effect, options in remedies)
    return f"{finding} Use {ways}." if ways else finding


class Advice(str):
    """A finding and its remedies. As a string, it spells them for Python."""

    finding: str
    remedies: tuple[Remedy, ...]

    def __new__(cls, finding: str, *remedies: Remedy) -> Self:
        self = super().__new__(cls, _sentences(finding, remedies, _as_arguments))
        self.finding, self.remedies = finding, remedies
        return self

    def for_command(self) -> str:
        """Spell the remedies as flags."""
        return _sentences(self.finding, self.remedies, as_flags)


class TableError(ValueError):
    """All the problems found in a file; each argument is an `Advice`."""

    def __str__(self) -> str:
        return "\n".join(self.args)


@dataclass
class Findings:
    """What was done to a file, and what stands in the way of using it."""

    notes: list[Advice] = field(default_factory=list)
    problems: list[Advice] = field(default_factory=list)

    def note(self, finding: str, *remedies: Remedy) -> None:
        """Record what was left out, changed or assumed."""
        self.notes.append(Advice(finding, *remedies))

    def problem(self, finding: str, *remedies: Remedy) -> None:
        """Record a problem, so that the search for others can go on."""
        self.problems.append(Advice(finding, *remedies))

    def fatal(self, finding: str, *remedies: Remedy) -> TableError:
        """Return the error for a problem that hides any later ones."""
        return TableError(*self.problems, Advice(finding, *remedies))

    def check(self) -> None:
        """Raise one error for all the problems, if there are any."""
        if self.problems:
            raise TableError(*self.problems)
