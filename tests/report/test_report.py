import base64
import json
import os
import re
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn import datasets

from srclib import metrics, models
from srclib.report import (
    analyse,
    check_folder,
    output,
    plot_scores,
    plots,
    write_report,
)
from tools import site

NAMES = ["=1+1", "<b>", "$x_$", "@基因", 'a,"b"', *(f"v{j}" for j in range(15))]
SPIKE = np.repeat([5**-0.5, 0], [5, 15])


def spiked_table(n=150):
    X = models.sample_spiked(n, SPIKE, 8, random_state=0)
    return pd.DataFrame(
        10 + X, pd.Index([f"-r{i}" for i in range(n)], name="=id"), NAMES
    )


def text_of(page):
    return " ".join(
        BeautifulSoup(page.read_bytes(), "html.parser").get_text(" ").split()
    )


def analyse_table(table, folder, **options):
    table.to_csv(folder / "data.csv")
    return analyse(folder / "data.csv", **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = spiked_table().assign(batch=np.arange(150) % 2, fixed=7.0)
    table.iloc[3, 6] = np.nan
    table.iloc[5, 9] = 1e4
    table["kind"] = np.resize(["-a", "+<i>", "_$^$"], 150)
    analysis = analyse_table(table, folder)
    before = mpl.rcParams.copy()
    page = write_report(analysis, folder / "out")
    assert dict.items(mpl.rcParams) == dict.items(before)
    return analysis, page.parent, BeautifulSoup(page.read_bytes(), "html.parser")


def test_page_starts_with_n_and_p_and_says_what_was_done(written):
    analysis, folder, page = written
    assert page.p.get_text() == "n = 150 observations of p = 22 variables"
    for statement in [
        "Column '=id' names the rows",
        "'kind' gives the classes",
        "'batch' hold only a few whole numbers",
        "1 empty cell in 1 column",
        "v1: 1",
        "'fixed'",
        "Each is used as it is. Use --clip",
        "-r5 v4 10,000 99%",
        "No row is set aside",
        "This is a setting, not a finding",
        analysis.covariance.base_reason_,
    ]:
        assert statement in text_of(folder / "report.html")


def test_nothing_is_dropped_clipped_or_filled(written):
    analysis, folder, _ = written
    file = pd.read_csv(folder.parent / "data.csv", index_col=0).drop(columns="kind")
    pd.testing.assert_frame_equal(analysis.clipped, file, check_dtype=False)
    assert pd.read_csv(folder / "clipped_cells.csv").empty
    assert not pd.read_csv(folder / "scores.csv")["set aside"].any()


def test_names_stay_text_in_the_page_and_its_figures(written):
    *_, page = written
    assert not page.select("b, i, script, link")
    assert set(NAMES[:5]) <= {cell.find(string=True).strip() for cell in page("td")}
    drawn = []
    for image in page("img"):
        svg = base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"))
        drawn.append({text.strip() for text in ElementTree.fromstring(svg).itertext()})
    _, heat_map, scores = drawn
    assert set(NAMES[:5]) <= heat_map
    assert {"-a", "+<i>", "_$^$"} <= scores


def test_files_are_named_and_reproduce_the_scores(written):
    analysis, folder, _ = written
    covariance, loadings, scores, centre, scales, _ = (
        pd.read_csv(folder / f"{name}.csv", index_col=0) for name in output.TABLES
    )
    safe = ["'=1+1", "<b>", "$x_$", "'@基因", 'a,"b"']
    for names in (covariance.columns, covariance.index, loadings.index, centre.index):
        assert names[:5].tolist() == safe
    assert [scores.index.name, *scores.index[:2]] == ["'=id", "'-r0", "'-r1"]
    assert scores.kind[:2].tolist() == ["'-a", "'+<i>"]
    np.testing.assert_allclose(covariance, analysis.covariance.covariance_, rtol=1e-10)
    np.testing.assert_allclose(scales.iloc[:, 0] ** 2, np.diag(covariance))
    standardised = (analysis.clipped - centre.centre.values) / scales.divisor.values
    expected = standardised.to_numpy() @ loadings.to_numpy()
    np.testing.assert_allclose(scores.iloc[4:, :3], expected[4:], atol=1e-8)
    settings = json.loads((folder / "settings.json").read_text())
    assert settings["missing"] == "keep"
    assert settings["threshold"] == analysis.covariance.threshold_


def test_only_names_that_a_spreadsheet_would_run_are_marked():
    names = ["-1", "-0.5", "a=b", "-1+1", "\t=1"]
    assert [output._as_text(name) for name in names] == [*names[:3], "'-1+1", "'\t=1"]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("column", [0, 9])
def test_clipping_takes_the_say_from_one_huge_cell(
    tmp_path, quickly, standardize, column
):
    table = spiked_table()
    options = {"standardize": standardize, "n_components": 1, "clip": True}
    table.iloc[5, column] = 1e9
    analysis = analyse_table(table, tmp_path, **options)
    assert metrics.overlap(analysis.loadings.iloc[:, 0], SPIKE) > 0.95
    assert np.abs(analysis.scores.to_numpy()).max() < 15
    write_report(analysis, tmp_path)
    assert pd.read_csv(tmp_path / "clipped_cells.csv").value.tolist() == [1e9]


@pytest.mark.slow
def test_outlying_rows_are_named_and_set_aside_only_if_asked(tmp_path):
    table = (spiked_table() - 10) * np.random.default_rng(0).laplace(size=(150, 1))
    table.iloc[:8] = 30 + np.random.default_rng(1).standard_normal((8, 20)) / 10
    kept = analyse_table(table, tmp_path, n_components=1)
    assert set(kept.odd_rows.row) >= set(table.index[:8])
    assert not kept.set_aside.any()
    analysis = analyse_table(table, tmp_path, n_components=1, filter_outliers=True)
    text = text_of(write_report(analysis, tmp_path))
    assert "each is set aside" in text and "-r7" in text
    assert "The tails are heavy" in text
    assert pd.read_csv(tmp_path / "scores.csv")["set aside"][:8].all()
    assert analysis.covariance.scale_.max() < kept.covariance.scale_.min()


@pytest.mark.parametrize(
    "name", ["wine", pytest.param("digits", marks=pytest.mark.slow)]
)
def test_ordinary_tables_agree_with_pandas(tmp_path, name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    analysis = analyse_table(table, tmp_path)
    text = text_of(write_report(analysis, tmp_path))
    assert "tails are heavy" not in text and "raw counts" not in text
    assert "--label target" in text and "--label pixel" not in text
    scales = pd.read_csv(tmp_path / "scales.csv", index_col=0)["standard deviation"]
    np.testing.assert_allclose(scales, table.std(), rtol=0.01, atol=1e-4)
    centre = pd.read_csv(tmp_path / "centre.csv", index_col=0).centre
    np.testing.assert_allclose(centre, table.mean(), atol=1e-8)
    top = np.linalg.eigvalsh(table.corr().fillna(0))[::-1][:5]
    np.testing.assert_allclose(analysis.spectrum["sample covariance"][:5], top)


@pytest.mark.slow
def test_the_numbers_on_the_page_agree_with_pandas(tmp_path):
    table = datasets.load_breast_cancer(as_frame=True).data.assign(fixed=1.5)
    page = write_report(analysis := analyse_table(table, tmp_path), tmp_path)
    text, table = text_of(page), table.drop(columns="fixed")
    assert f"= {(1 + np.sqrt(30 / 569)) ** 2:.3g}," in text
    squares = (table - table.mean()) ** 2
    assert len(analysis.wild_cells)
    for row, name in analysis.wild_cells[["row", "column"]].to_numpy():
        share = squares[name][int(row)] / squares[name].sum()
        assert f"{row} {name} {table[name][int(row)]:g} {share:.0%}" in text
    loadings = pd.read_csv(tmp_path / "loadings.csv", index_col=0).drop("fixed")
    left = np.linalg.cholesky(loadings.T @ table.corr() @ loadings).diagonal() ** 2
    for count, variance in zip((loadings != 0).sum(), left, strict=True):
        assert re.search(rf"{count} {variance:.4g} \S+ {variance / 30:.1%}", text)


def test_names_come_before_a_count_of_the_rows(tmp_path):
    table = spiked_table(30).iloc[:, 5:9].reset_index(drop=True)
    table["model"] = ["90", "100", *(f"car {i}" for i in range(28))]
    assert analyse_table(table, tmp_path).table.index.tolist() == table.model.tolist()


def test_a_matrix_of_correlations_gets_a_caution(tmp_path):
    cautions = analyse_table(spiked_table().corr().iloc[5:12, 5:12], tmp_path).cautions
    assert "square and symmetric" in cautions[0]


def test_a_questionnaire_is_not_taken_for_counts(tmp_path):
    answers = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (60, 12)))
    assert not analyse_table(answers.assign(age=range(20, 80)), tmp_path).cautions


@pytest.mark.parametrize("count", [14, 70])
def test_every_class_has_its_own_mark(tmp_path, count):
    table = spiked_table().iloc[:, :4].assign(kind=np.arange(150) % count)
    figure = plot_scores(analyse_table(table, tmp_path, label="kind", n_components=2))
    lines = figure.axes[0].lines
    assert len({(str(line.get_color()), line.get_marker()) for line in lines}) == count
    names = [int(text.get_text()) for text in figure.legends[0].get_texts()]
    assert names == list(range(count))


@pytest.mark.slow
def test_noise_gets_a_report_with_no_component(tmp_path):
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((100, 10)))
    page = write_report(analyse_table(noise, tmp_path, n_components="auto"), tmp_path)
    assert "No component stands above the noise" in text_of(page)


@pytest.mark.slow
def test_the_smallest_table_gets_a_report(tmp_path):
    analysis = analyse_table(spiked_table(5).iloc[:, :2], tmp_path)
    assert write_report(analysis, tmp_path).stat().st_size > 10_000


def test_counts_of_variables_are_not_capped(tmp_path):
    X = models.sample_spiked(200, np.full(30, 30**-0.5), 30, random_state=0)
    analysis = analyse_table(pd.DataFrame(X), tmp_path, n_components=1)
    assert analysis.settings["n_nonzero"][0] > 20


@pytest.mark.slow
def test_unsuitable_tables_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"look like prices.*returns='log'"):
        analyse_table((spiked_table() - 10).cumsum() + 500, tmp_path)
    with pytest.raises(ValueError, match=r"3 row\(s\).*transpose=True"):
        analyse_table(spiked_table(3), tmp_path)
    wide = pd.DataFrame(np.random.default_rng(0).standard_normal((8, 10_001)))
    wide[[5, 77, 900]] *= 100
    with pytest.raises(ValueError, match=r"10,001 variables.*most_variable"):
        analyse_table(wide, tmp_path)
    kept = analyse(tmp_path / "data.csv", most_variable=3).table.columns
    assert kept.tolist() == ["5", "77", "900"]


@pytest.mark.parametrize("name", ["scores.csv", "settings.json"])
def test_only_an_unedited_report_is_replaced(written, tmp_path, quickly, name):
    analysis, *_ = written
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        write_report(analysis, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    edited = tmp_path / name
    edited.write_bytes(edited.read_bytes().replace(b"component", b"factor"))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{name} is not from an earlier report"):
        write_report(analysis, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["settings.json", "report.html", "covariance.csv"])
def test_a_users_file_of_the_same_name_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="not replaced"):
        check_folder(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        check_folder(tmp_path / name)


def test_a_failure_while_writing_leaves_everything_as_it_was(
    written, tmp_path, monkeypatch, quickly
):
    analysis, *_ = written
    write_report(analysis, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(output, "_page", lambda analysis, settings: "another page")

    def replace(source, target):
        if source.name == "centre.csv" and source.parent != tmp_path:
            raise OSError("No space left on device")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(OSError, match="No space"):
            write_report(analysis, folder)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("edited", [None, "report.html", "settings.json"])
def test_a_folder_from_release_0_1_0_is_replaced_unless_edited(
    written, tmp_path, quickly, edited
):
    with tarfile.open(Path(__file__).with_name("written_by_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    if edited is None:
        assert write_report(written[0], tmp_path).read_text() == "a page"
    else:
        file = tmp_path / edited
        file.write_bytes(file.read_bytes().replace(b"tiny.csv", b"mine.csv"))
        with pytest.raises(ValueError, match="not replaced"):
            write_report(written[0], tmp_path)


@pytest.mark.parametrize("shape", [(7, 3), (1, 1), (0, 2), (4, 0)])
def test_numbers_come_back_with_all_their_digits(tmp_path, shape):
    values = np.random.default_rng(0).standard_normal(shape) ** 31
    values[2:3] = np.nan
    output._write_csv(tmp_path / "a.csv", pd.DataFrame(values).rename_axis("row"))
    back = pd.read_csv(tmp_path / "a.csv", index_col=0)
    np.testing.assert_allclose(back.to_numpy(float), values, rtol=1e-14)


@pytest.mark.slow
def test_the_page_fits_a_phone_with_legible_figures(written, require):
    require(site.find_chromium(), site.NO_BROWSER)
    _, folder, parsed = written
    with site.chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((folder / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        width = min(
            image.bounding_box()["width"] for image in page.locator("img").all()
        )
    assert 9 * width / (72 * plots.NARROW) > 11  # pixels in a label of 9 points
    assert not parsed("details")  # they would stay closed in print
