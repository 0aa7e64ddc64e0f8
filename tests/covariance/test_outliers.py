import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize

from srclib import SparseCovariance, find_outliers, metrics, models
from srclib.contamination import contaminate
from srclib.covariance.outliers import (
    beyond_gap,
    clip_cells,
    filter_and_clip,
    spatial_median,
)

DATA = Path(__file__).parents[2] / "chapters" / "data"
LAWS = list(models.RADIAL_LAWS)


def talk_data(n, p, law="gaussian", seed=0):
    return models.sample_elliptical(n, models.ar1_shape(p), law, random_state=seed)


def factor_shape(p):
    shape = models.ar1_shape(p, 0.5) + 0.5
    return shape / 1.5


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("size", [0.1, 1, 100])
@pytest.mark.parametrize("epsilon", [0.1, 0.3])
@pytest.mark.parametrize(("n", "p"), [(100, 400), (400, 30)])
def test_a_cluster_is_found_at_any_distance(n, p, epsilon, size, law):
    X, bad = contaminate(
        talk_data(n, p, law), epsilon, "clustered", size=size, random_state=1
    )
    mask = find_outliers(X).mask
    assert mask[bad].all()
    assert mask[~bad].mean() < 0.03


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("kind", ["scattered", "clustered", "aligned"])
def test_reasons(kind, law):
    reasons = []
    for seed in range(3):
        clean = talk_data(200, 200, law, seed)
        X, bad = contaminate(clean, 0.1, kind, size=1.5, random_state=seed + 1)
        reasons += find_outliers(X).reason[bad].tolist()
    expected = "scattered" if kind == "scattered" else "clustered"
    assert reasons.count(expected) >= 0.9 * len(reasons)


@pytest.mark.parametrize("factor", [100, 1e300])
def test_a_far_row_is_found_among_gaussian_rows(factor):
    X = talk_data(100, 20)
    X[7] *= factor
    assert find_outliers(X).reason.tolist() == [""] * 7 + ["far"] + [""] * 92


def test_several_clusters_beside_a_factor():
    X = models.sample_elliptical(200, factor_shape(150), "laplace", random_state=0)
    bad = np.zeros(200, dtype=bool)
    for seed in range(4):
        rows = slice(50 * seed, 50 * seed + 50)
        X[rows], bad[rows] = contaminate(X[rows], 0.16, "clustered", random_state=seed)
    assert np.array_equal(find_outliers(X).mask, bad)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("n", "p"), [(30, 10), (100, 2), (60, 600), (1000, 20)])
def test_clean_rows_are_kept(n, p, law):
    spike = models.sparse_spike(p, 2, random_state=0)
    shapes = (
        models.ar1_shape(p),
        factor_shape(p),
        np.eye(p) + 20 * np.outer(spike, spike),
    )
    for shape in shapes:
        X = models.sample_elliptical(n, shape, law, random_state=0)
        assert find_outliers(X).mask.mean() <= 0.01


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random((200, 30)) < 0.1,
        lambda rng: rng.lognormal(size=(2000, 30)),
        lambda rng: rng.standard_normal((500, 5)) * (rng.random((500, 5)) < 0.4),
    ],
    ids=["indicators", "skewed", "zeros"],
)
def test_awkward_columns_are_not_outliers(draw):
    assert find_outliers(draw(np.random.default_rng(0))).mask.mean() <= 0.01


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("distance", [1, 10])
def test_balanced_classes_are_kept(classes, distance):
    rng = np.random.default_rng(0)
    means = distance * rng.standard_normal((classes, 100))
    X = rng.standard_normal((120, 100)) + means[np.arange(120) % classes]
    assert not find_outliers(X).mask.any()


@pytest.mark.parametrize("name", ["khan", "nci60"])
def test_tumour_classes_are_kept_and_a_planted_cluster_is_not(name):
    X = pd.read_csv(DATA / f"{name}.csv.gz", index_col=0).to_numpy()
    assert not find_outliers(X).mask.any()
    assert not find_outliers(X[:, np.argsort(X.var(axis=0))[-200:]]).mask.any()
    X, bad = contaminate(X - X.mean(axis=0), 0.1, "clustered", random_state=0)
    assert np.array_equal(find_outliers(X).mask, bad)


def test_the_market_factor_is_kept():
    prices = pd.read_csv(DATA / "sp500_2003_prices.csv.gz").to_numpy()
    returns = np.diff(np.log(prices), axis=0)
    for start in (0, 500, 1000):
        assert find_outliers(returns[start : start + 252]).mask.sum() <= 2


def test_order_origin_and_units_do_not_matter():
    rng = np.random.default_rng(0)
    X = contaminate(talk_data(300, 80, "cauchy"), 0.1, "clustered", random_state=1)[0]
    X = contaminate(X, 0.08, "scattered", random_state=2)[0]
    reason = find_outliers(X).reason
    assert {"clustered", "scattered"} <= set(reason)
    order = rng.permutation(300)
    moved = (X[order] + 1e3) * rng.choice([-1, 1], 80) * 10 ** rng.uniform(-99, 99, 80)
    moved = np.asfortranarray(np.column_stack([moved, np.ones(300)]))
    moved.flags.writeable = False
    assert np.array_equal(find_outliers(moved).reason, reason[order])


def test_max_share_bounds_the_rows_set_aside():
    X, bad = contaminate(talk_data(100, 100), 0.4, "clustered", size=9, random_state=1)
    assert not find_outliers(X).mask.any()
    assert np.array_equal(find_outliers(X, max_share=0.5).mask, bad)
    assert not find_outliers(X, max_share=0).mask.any()


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 30), st.integers(1, 14)),
        elements=st.floats(-1e150, 1e150) | st.integers(-2, 2).map(float),
        fill=st.nothing(),
    )
)
def test_any_finite_table_keeps_two_thirds_of_its_rows(X):
    assert 3 * find_outliers(X).mask.sum() < len(X)


def test_tall_data_needs_no_square_matrix():
    X, bad = contaminate(talk_data(20_000, 30), 0.1, "clustered", random_state=1)
    tracemalloc.start()
    mask = find_outliers(X).mask
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes
    assert np.mean(mask != bad) < 0.002


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1.0, np.nan]], {}, "NaN"),
        ([1.0, 2.0], {}, "shape"),
        ([[1.0]], {"max_share": 0.6}, "max_share=0.6"),
        ([[1.0]], {"max_share": -1}, "max_share=-1"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        find_outliers(X, **options)


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
def test_a_tenth_of_outliers_costs_the_estimator_little(law):
    shape = models.ar1_shape(150)
    errors = {"clean": [], "scattered": [], "clustered": []}
    for seed in range(4):
        clean = talk_data(150, 150, law, seed)
        for kind, found in errors.items():
            X = clean
            if kind != "clean":
                X = contaminate(clean, 0.1, kind, random_state=seed)[0]
            estimate = SparseCovariance(filter_outliers=True)
            with warnings.catch_warnings(action="ignore"):
                estimate.fit(X + 5)
            found.append(metrics.relative_error(estimate.shape_matrix_, shape))
    for kind in ("scattered", "clustered"):
        assert metrics.lre(errors[kind]) - metrics.lre(errors["clean"]) < 0.15


@pytest.mark.parametrize("index", [0.2, 1, 4])
def test_power_law_tails_leave_no_gap(index):
    logs = np.random.default_rng(0).exponential(1 / index, (300, 200))
    assert np.mean([beyond_gap(row[None], 66)[0] > 1 for row in logs]) <= 0.01


def test_a_gap_is_cut_in_the_middle_despite_a_straggler():
    scores = np.r_[np.linspace(0, 1, 100), 1.5, np.full(10, 3.5)]
    (width,), (cut,) = beyond_gap(scores[None], 30)
    assert width > 1
    assert cut == 2.5


@pytest.mark.parametrize("p", [2, 5, 50])
@pytest.mark.parametrize("moving", [0.51, 0.49, 0.26, 0.1])
@pytest.mark.parametrize("jitter", [0, 1e-9, 1e-3])
def test_a_tied_column_neither_trips_the_filter_nor_loses_its_scale(p, moving, jitter):
    rng = np.random.default_rng(p)
    X = talk_data(300, p)
    X[int(300 * moving) :, 0] = jitter * rng.standard_normal(300 - int(300 * moving))
    rows, aside, _ = filter_and_clip(X)
    assert aside.mean() <= 0.01
    assert rows[:, 0].std() > 0.85 * X[:, 0].std()


def test_genes_that_are_off_in_half_of_the_cells_do_not_trip_the_filter():
    rng = np.random.default_rng(0)
    levels = rng.lognormal(0, 3, (200, 300))
    X = np.log2(1 + levels * (rng.random((200, 300)) < np.linspace(0.05, 1, 300)))
    X[:, 0] = np.r_[np.zeros(98), 1e-4 * rng.random(40), 5 + rng.random(62)]
    rows, aside, clipped = filter_and_clip(X)
    assert not aside.any()
    assert np.array_equal(rows[:, 0], X[:, 0])
    assert clipped <= 1  # one gene has a 15 beside values of at most 2.4


def test_only_a_cell_that_is_wild_for_its_row_is_clipped():
    X = models.sample_elliptical(300, np.eye(30), "cauchy", random_state=0)
    assert np.array_equal(clip_cells(X), X)
    X[4, 2] = -1e6
    assert np.argwhere(clip_cells(X) != X).tolist() == [[4, 2]]
    assert -1e3 < clip_cells(X)[4, 2] < 0


def test_rare_nonzero_cells_are_not_wild():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(2000, 20)) * (rng.random((2000, 20)) < 0.01)
    assert np.array_equal(clip_cells(X), X)


def test_a_wild_cell_in_each_row_does_not_hide_a_cluster():
    X, bad = contaminate(talk_data(200, 100), 0.1, "clustered", random_state=1)
    X[np.flatnonzero(bad), np.arange(20)] = X[np.argmin(bad), 50] = 1e4
    rows, aside, clipped = filter_and_clip(X)
    assert np.array_equal(aside, bad)
    assert clipped == 1
    assert rows.max() < 20


@pytest.mark.parametrize("pattern", ["at random", "late start", "a few rows"])
def test_missing_cells_pass_through_and_are_no_reason(pattern):
    rng = np.random.default_rng(0)
    X, bad = contaminate(talk_data(200, 100), 0.1, "clustered", random_state=1)
    missing = np.zeros(X.shape, dtype=bool)
    if pattern == "at random":
        missing = rng.random(X.shape) < 0.2
    elif pattern == "late start":
        missing[:150, :10] = True
    else:
        missing[np.flatnonzero(~bad)[:20]] = rng.random((20, 100)) < 0.6
    X[missing] = np.nan
    rows, aside, clipped = filter_and_clip(X)
    assert np.array_equal(aside, bad)
    assert clipped == 0
    assert np.array_equal(rows, X[~bad], equal_nan=True)


def test_spatial_median_minimises_the_summed_distance():
    X = talk_data(60, 4, "cauchy") + 0.5

    def total(centre):
        return np.linalg.norm(X - centre, axis=1).sum()

    best = optimize.minimize(total, np.zeros(4)).fun
    assert total(spatial_median(X)) == pytest.approx(best, rel=1e-5)


def test_spatial_median_can_be_a_row():
    X = np.vstack([np.zeros((6, 3)), talk_data(5, 3, "cauchy")])
    np.testing.assert_allclose(spatial_median(X), 0, atol=1e-4)


@pytest.mark.parametrize(("n", "count"), [(40, 1), (3000, 45)])
def test_wild_cells_do_not_hide_behind_their_own_size(n, count):
    X = talk_data(n, 10)
    X[:count, 0] = 1e3
    assert np.count_nonzero(clip_cells(X) != X) == count


@pytest.mark.parametrize(("p", "count"), [(5, 80), (100, 30)])
def test_a_column_with_two_levels_is_no_cluster(p, count):
    X = talk_data(300, p)
    X[:, 0] = 1e-3 * X[:, 0] + (np.arange(300) < count)
    assert not find_outliers(X).mask.any()
