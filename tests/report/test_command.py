"""The command, as it is typed. Every flag that it suggests is typed in turn."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from srclib.report import analyse, command, output
from srclib.tables.advice import TableError, as_flags

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
PLAIN = pd.DataFrame(RNG.standard_normal((24, 6)).round(4), columns=list("abcdef"))
PLAIN.index = [f"s{i}" for i in range(24)]
PRICES = 100 + pd.DataFrame(RNG.standard_normal((36, 5)) + 1).cumsum().add_prefix("p")
COUNTS = pd.DataFrame(RNG.poisson(RNG.lognormal(1, 1.5, 12), (12, 12))).add_prefix("c")
SKEWED = pd.DataFrame(RNG.lognormal(0, 1, (1000, 4)))
DAYS = [f"{day}/{month}/2003" for month in (1, 2, 3) for day in range(1, 13)]


def with_cell(cell, name="a"):
    table = PLAIN.astype(object)
    table.iloc[3, 0] = cell
    return table.rename(columns={"a": name}).to_csv()


#: A file, the flags that it is first given, and words of the message that it gets.
TROUBLES = {
    "prices": (PRICES.to_csv(), "", "look like prices"),
    "dates": (PRICES.set_axis(DAYS).to_csv(), "--returns log", "told apart"),
    "weeks": (PRICES.rename("2003-W{}".format).to_csv(), "--returns log", "like dates"),
    "zero price": (PRICES.assign(z=0).to_csv(), "--returns simple", "above zero"),
    "word": (with_cell("<LOD"), "", "not a plain"),
    "awkward name": (with_cell("-x", "-it's a, b=c"), "", "not a plain"),
    "units": (PLAIN.to_csv().replace("\n", "\nunit" + ",kg" * 6 + "\n", 1), "", "text"),
    "long row": (PLAIN.to_csv() + "x" + ",1" * 7, "", "more cells"),
    "decimal": (
        "x;y\n" + "".join(f"{i};1,23{i}\n" for i in (3, 1, 4, 5, 9)),
        "",
        "two ways",
    ),
    "header": (COUNTS.to_csv(header=False, index=False), "", "names are expected"),
    "gaps": (with_cell(None), "--missing error", "are empty"),
    "scarce": (PLAIN.assign(g=PLAIN.a[:1]).to_csv(), "", "fewer than"),
    "few rows": (PLAIN[:3].to_csv(), "", "a report needs"),
    "genes": (PLAIN.rename_axis("gene").to_csv(), "", "wrong way round"),
    "samples": (PLAIN.rename(columns="sample1{}".format).to_csv(), "", "wrong way"),
    "class row": (PLAIN.assign(k=[1, 2] * 12).T.to_csv(), "--label k", "a row has"),
    "numeric class": (PLAIN.assign(k=[1, 2] * 12).T.to_csv(), "--transpose", "a class"),
    "identifier": (PLAIN.assign(ID=range(24)).to_csv(), "", "like identifiers"),
    "gap code": (PLAIN.mask(PLAIN > 1, -999).to_csv(), "", "code for a gap"),
    "counts": (COUNTS.to_csv(), "", "raw counts"),
    "components": (PLAIN.to_csv(), "--n-components 9", "at most 6"),
    "variables": (PLAIN.to_csv(), "--n-nonzero 9", "cannot have more"),
    "two counts": (PLAIN.to_csv(), "--n-nonzero 2,2 --n-components 1", "one for each"),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(PLAIN.to_csv())

    def run(line):
        with pytest.raises(SystemExit) as end:
            command.main(shlex.split(line))
        return end.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.slow
@pytest.mark.parametrize("trouble", TROUBLES)
def test_every_suggested_flag_works_when_typed(run, monkeypatch, quickly, trouble):
    text, flags, words = TROUBLES[trouble]
    Path("a.csv").write_text(text)
    advice = []

    def listen(*arguments, **options):
        try:
            analysis = analyse(*arguments, **options)
        except TableError as error:
            advice.extend(error.args)
            raise
        advice.extend(analysis.cautions)
        return analysis

    monkeypatch.setattr("srclib.report.analyse", listen)
    _, said = run(f"report a.csv {flags}")
    (found,) = [item for item in advice if words in item]
    assert found.remedies
    for _, options in found.remedies:
        assert as_flags(options) in said
        code, after = run(f"report a.csv {flags} {as_flags(options)}")
        assert code == 0 and words not in after, after


#: A file and flags that make an estimator warn or fail, and the flag that it names.
WARNINGS = {
    "constant": (PLAIN.assign(k=0.5).to_csv(), "", None),
    "dependent": (PLAIN.assign(k=PLAIN.a + PLAIN.b).to_csv(), "", None),
    "wild cell": (with_cell(1e3), "", "--clip"),
    "units": (
        PLAIN.assign(a=1e3 * PLAIN.a).to_csv(),
        "--no-standardize",
        "--standardize",
    ),
    "skewed": (SKEWED.to_csv(), "--base tyler", "--base auto"),
    "noise": (PLAIN.to_csv(), "--n-components auto", None),
    "tiny": ((1e-150 * PLAIN).to_csv(), "", None),
}


@pytest.mark.parametrize("trouble", WARNINGS)
def test_the_estimators_speak_in_the_commands_words(run, quickly, trouble):
    text, flags, remedy = WARNINGS[trouble]
    Path("a.csv").write_text(text)
    _, said = run(f"report a.csv --quiet {flags}")
    (message,) = re.findall("^(?:Caution:|-) (.*)", said, re.MULTILINE)
    assert not re.search(r"\bX\b|\w=|_\b|Sparse[A-Z]", message)
    if remedy:
        assert remedy in message
        code, after = run(f"report a.csv {flags} {remedy}")
        assert code == 0 and "Caution" not in after


def test_a_users_names_are_not_reworded(run, quickly):
    PLAIN.assign(**{"X": 0.5, "base='auto'": 0.5}).to_csv("a.csv")
    assert """'X', "base='auto'".""" in run("report a.csv")[1]


@pytest.mark.slow
def test_every_flag_on_the_page_works_when_typed(run, monkeypatch):
    table = PLAIN.copy()
    table.iloc[2, 1], table.iloc[7] = 1e3, 1e4 * table.iloc[7]
    table.to_csv("a.csv")
    assert run("report a.csv")[0] == 0
    page = BeautifulSoup(Path("report/report.html").read_bytes(), "html.parser")
    flags = [code.text for code in page("code") if code.text.startswith("--")]
    assert {"--clip", "--filter-outliers", "--transpose"} <= set(flags)
    monkeypatch.setattr(output, "_page", lambda analysis, settings: "a page")
    assert [run(f"report a.csv {flag}")[0] for flag in flags] == [0] * len(flags)


def test_genes_in_rows_keep_their_samples_names_and_classes(run, quickly):
    PLAIN.assign(kind=["x", "y"] * 12).T.rename_axis("gene").to_csv("a.csv")
    code, said = run("report a.csv")
    assert code == 1 and "--transpose" in said
    assert run("report a.csv --transpose --label kind")[0] == 0
    scores = pd.read_csv("report/scores.csv", index_col=0)
    assert scores.index.equals(PLAIN.index) and scores.kind.tolist() == ["x", "y"] * 12


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("label=a missing=impute", {"label": "a", "missing": "impute"}),
        ("drop=a,b skip=2 decimal=.", {"drop": ["a,b"], "skip": [2], "decimal": "."}),
        ("transpose=True standardize=False", {"transpose": True, "standardize": False}),
        ("separator=',' header=True label=False", {"separator": ",", "label": False}),
        ("n_components=2 n_nonzero=3,2 most_variable=4", {"n_nonzero": [3, 2]}),
        ("--drop 'a' --clip n_nonzero=auto", {"drop": ["a"], "clip": True}),
    ],
)
def test_the_options_of_make_report(run, monkeypatch, quickly, options, expected):
    monkeypatch.setenv("SRCLIB_OPTIONS", options)
    assert run("report --out 'my report' -- a.csv")[0] == 0
    settings = json.loads(Path("my report/settings.json").read_text())
    assert settings | expected == settings


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("--version", 0, version("srclib")),
        ("report --help", 0, "transpose"),
        ("report absent.csv", 1, "There is no file"),
        ("report a.csv --drop aa", 1, "Is 'a' meant"),
        ("report a.csv --colour red", 2, "No such option"),
        ("report a.csv --returns yes", 2, "simple"),
        ("report a.csv --n-nonzero 0", 2, "not a count"),
        ("report a.csv --out a.csv --label z", 1, "is a file.*\n.*names 'z'"),
    ],
)
def test_help_and_mistakes(run, line, code, words):
    ended, said = run(line)
    assert ended == code and re.search(words, said)
    assert not Path("report").exists()


@pytest.mark.parametrize("step", ["_page", "_write_csv"])
def test_ctrl_c_is_quiet_and_leaves_the_earlier_report(run, monkeypatch, quickly, step):
    run("report a.csv")
    before = {file: file.read_bytes() for file in Path("report").iterdir()}
    monkeypatch.setattr(output, step, lambda *_: signal.raise_signal(signal.SIGINT))
    # A shell starts a background job with this signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run("report a.csv --n-components 1 --quiet") in [(130, ""), (130, "\n")]
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert {file: file.read_bytes() for file in Path("report").iterdir()} == before


@pytest.mark.slow
def test_a_mistake_imports_neither_scikit_learn_nor_matplotlib(tmp_path):
    PRICES.to_csv(tmp_path / "a.csv")
    words = ["-X", "importtime", "-m", "srclib.report.command", "report"]
    done = subprocess.run(
        [sys.executable, *words, tmp_path / "a.csv", "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert "--returns log" in done.stderr and "pandas" in done.stderr
    assert not re.search("sklearn|matplotlib", done.stderr)


@pytest.mark.slow
def test_the_command_runs_from_a_wheel(tmp_path):
    def call(*words, **details):
        subprocess.run(words, check=True, capture_output=True, **details)

    call(
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        tmp_path,
        cwd=ROOT,
    )
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "-t",
        site,
        wheel,
    )
    assert "srclib/report/page.html.jinja" in zipfile.ZipFile(wheel).namelist()
    PLAIN.to_csv(tmp_path / "a.csv")
    alone = os.environ | {"PYTHONPATH": str(site)}
    call(site / "bin/srclib", "report", "a.csv", "--out", "o", cwd=tmp_path, env=alone)
    assert "n = 24" in (tmp_path / "o/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_make_report(tmp_path):
    PLAIN.assign(tumour=[1, 2] * 12).to_csv(file := tmp_path / "my 'data'.csv")
    variables = [f"FILE={file}", f"OUT={tmp_path}", f"VENV={sys.prefix}"]
    variables += ["OPTIONS=label=tumour missing=impute"]
    subprocess.run(
        ["make", "-o", "install", "report", *variables], check=True, cwd=ROOT
    )
    assert pd.read_csv(tmp_path / "scores.csv").tumour.tolist() == [1, 2] * 12
