"""The library as others get it: installed outside the checkout, and light."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import srclib

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
# The dependencies and the build backend are this environment's, so no network is used.
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
# Hides what only the extras install, as in an environment with the library alone.
WITHOUT_EXTRAS = """import sys
sys.modules.update(dict.fromkeys(
    ["cvxpy", "matplotlib", "plotly", "IPython", "distributed", "skfolio", "openpyxl"]
    + ["anndata", "jinja2", "click", "tools"]
))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the files that a build reads, and of the data that it must not take."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for name in ("srclib", "chapters/data"):
        shutil.copytree(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def git_url(source, require):
    require(shutil.which("git"), "git is not on PATH.")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_runs_the_readme_example(origin, request, tmp_path):
    target = tmp_path / "installed"
    run(*PIP, "install", *OFFLINE, "--target", target, request.getfixturevalue(origin))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"^```python\n(.*?)^```", readme, re.M | re.S)[1]
    script = f"{WITHOUT_EXTRAS}{example}\nprint(sys.modules['srclib'].__file__)"
    environment = {**os.environ, "PYTHONPATH": str(target)}
    printed = run(sys.executable, "-c", script, cwd=tmp_path, env=environment)
    assert Path(printed.splitlines()[-1]) == target / "srclib" / "__init__.py"


def test_an_installed_copy_has_the_command(wheel, tmp_path):
    target = tmp_path / "installed"
    run(*PIP, "install", *OFFLINE, "--target", target, wheel)
    rows = np.random.default_rng(0).standard_normal((40, 4))
    np.savetxt(tmp_path / "my.csv", rows, "%.3f", ",", header="a,b,c,d", comments="")
    command = [target / "bin" / "srclib", "report", "my.csv", "--out", "out"]
    run(*command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(target)})
    assert (tmp_path / "out" / "scores.csv").exists()


def test_the_wheel_has_all_the_code_and_its_types_but_no_data(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    modules = {
        path.relative_to(ROOT).as_posix() for path in ROOT.glob("srclib/**/*.py")
    }
    assert names >= modules | {"srclib/py.typed", "srclib/__init__.pyi"}
    assert all(name.startswith("srclib/") for name in names)
    assert not [name for name in names if re.search(r"\.(csv|gz|npz|ipynb)$", name)]


def test_solvers_and_estimators_load_neither_cvxpy_nor_matplotlib():
    script = f"import sys\nfrom srclib import {', '.join(srclib.__all__)}\n"
    loaded = run(sys.executable, "-c", script + "print(*sys.modules)").split()
    assert "srclib.pca.sdp" in loaded
    assert not {"cvxpy", "matplotlib"} & set(loaded)
