"""The API appendix lists every public name, and each has an example."""

import dataclasses
import doctest
import inspect
import re
import typing
from pkgutil import resolve_name

import pytest

import srclib
from tools.notebooks import CHAPTERS

PAGE = (CHAPTERS / "appendix" / "api.md").read_text(encoding="utf-8")
ENTRIES = re.findall(r"^\.\. auto\w+:: (\S+)", PAGE, re.M)
# These need an extra, so the package does not name them itself.
OPTIONAL = ["srclib.figures", "srclib.figures.sliders", "srclib.skfolio_adapter"]


def expand(names):
    """Return the objects by name, with each module replaced by its public members."""
    found = {}
    for name in names:
        item = resolve_name(name)
        if not inspect.ismodule(item):
            found[name] = item
            continue
        for key, member in vars(item).items():
            is_own = getattr(member, "__module__", None) == item.__name__
            is_listed = key in getattr(item, "__all__", [key] if is_own else [])
            if is_listed and callable(member) and not key.startswith("_"):
                found[f"{name}.{key}"] = member
    return found


def is_result(kind):
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


PUBLIC = expand([*(f"srclib.{name}" for name in srclib.__all__), *OPTIONAL])


def test_no_public_name_or_result_is_missing():
    listed = list(expand(ENTRIES).values())
    functions = filter(inspect.isfunction, PUBLIC.values())
    returned = [typing.get_type_hints(function)["return"] for function in functions]
    results = filter(is_result, returned)
    assert not [item for item in [*PUBLIC.values(), *results] if item not in listed]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    item = PUBLIC[name]
    assert item.__doc__
    if not is_result(item):  # shown by the function that returns it
        examples = doctest.DocTestParser().get_examples(item.__doc__)
        assert any(item.__name__ in example.source for example in examples)
        assert not any(example.options.get(doctest.SKIP) for example in examples)
