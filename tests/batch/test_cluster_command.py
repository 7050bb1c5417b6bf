"""Tests of `hubbub cluster` and `hubbub evaluate clustering`."""

import doctest
import sys

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from hubbub.cluster import CompactClustering, HierarchicalDBSCAN
from stream_processor.batch.tabular.clustering import cluster_table
from stream_processor.batch.tabular.features import extract_features
from stream_processor.evaluation.clustering import compare_clustering_methods
from tests.analytics.clustering import shapes


@pytest.fixture
def households():
    """Three groups. `rent` is irrelevant, and dominates the distances unless it is scaled."""
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [150, 100, 60])
    return pl.DataFrame(
        {
            "number": range(310),
            "name": [f"=home {n}" for n in range(310)],
            "age": rng.normal(np.array([30, 75, 30])[group], 3),
            "<b>rooms</b>": rng.normal(np.array([2, 2, 7])[group], 0.3),
            "rent": rng.normal(9000, 900, 310),
            "Label": np.array(["young", "old", "roomy"])[group],
        }
    )


def run_cluster(tmp_path, table, *options):
    table.write_csv(tmp_path / "in.csv")
    arguments = ["cluster", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv"), *options]
    result = CliRunner().invoke(hubbub, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    page = (tmp_path / "out_report.html").read_text("utf-8")
    return pl.read_csv(tmp_path / "out.csv"), result.output, page


@pytest.mark.parametrize("method", ["hierarchical", "compact"])
def test_table_is_scaled_clustered_scored_and_explained(tmp_path, households, method):
    clustered, output, page = run_cluster(tmp_path, households, "--method", method)
    assert clustered.columns == [*households.columns, "cluster"]
    assert adjusted_rand_score(clustered["Label"], clustered["cluster"]) > 0.95
    assert "by age, <b>rooms</b>, rent." in output
    assert all(score in output for score in ("silhouette", "DBI", "ARI", "NMI"))
    assert "rows): high age, mostly 7" in output
    assert "rows): high <b>rooms</b>" in output
    assert "<b>rooms" not in page
    assert clustered["name"][0] == "'=home 0"


def test_missing_values_are_imputed_and_empty_rows_are_noise(households):
    table = households.with_columns(twin=pl.col("age") * 2 + pl.col("rent") / 900)
    table[200, "age"], table[201, "age"] = None, float("inf")
    table[0, "age"] = table[0, "twin"] = None
    clustering = cluster_table(table, "hierarchical", ["age", "twin"], scale=False)
    assert clustering.table["cluster"][0] == -1
    imputed = clustering.features.points[199:201, 0]
    assert imputed == pytest.approx(households["age"][200:202].to_numpy(), abs=2)


@pytest.mark.parametrize(
    ("names", "ratio", "expected_ratio"), [("xy", 2, 2), ("xy", 99, 1), ("ab", 2, 1)]
)
def test_only_coordinates_with_similar_variance_are_unscaled(names, ratio, expected_ratio):
    table = pl.DataFrame([[0.0, ratio], [0.0, 1.0]], list(names), orient="col")
    width, height = np.ptp(extract_features(table, list(names)).points, axis=0)
    assert width / height == pytest.approx(expected_ratio)


def test_haversine_finds_its_columns_and_plots_its_curve(tmp_path):
    rng = np.random.default_rng(0)
    lon = (np.r_[rng.normal(180, 1e-4, 40), rng.normal(179, 1e-4, 20)] + 180) % 360 - 180
    table = pl.DataFrame({"Longitude": [*lon, 0, 5], "Lat": [*rng.normal(60, 1e-4, 60), 0, None]})
    clustered, _, page = run_cluster(tmp_path, table, "--method", "haversine", "--eps-m", "60")
    assert clustered["cluster"].to_list() == [0] * 40 + [1] * 20 + [-1, -1]
    assert "The k-distance curve" in page


@pytest.mark.parametrize("method", ["hierarchical", "compact", "haversine"])
@pytest.mark.parametrize("row_count", [1, 2, 12])
def test_identical_rows_share_a_label(tmp_path, method, row_count):
    table = pl.DataFrame({"lat": [1.5] * row_count, "lon": 2.5, "floor": 3, "cluster": "old"})
    clustered, _, _ = run_cluster(tmp_path, table, "--method", method)
    assert clustered["cluster"].n_unique() == 1
    assert clustered["previous_cluster"].to_list() == ["old"] * row_count


@pytest.mark.parametrize(
    ("method", "columns", "message"),
    [
        ("hierarchical", ["agee"], "no column is named 'agee'"),
        ("compact", ["name"], "column name must be numeric, but contains '=home 0'"),
        ("haversine", [], "haversine needs two columns"),
        ("haversine", ["rent", "age"], "no latitude and longitude"),
    ],
)
def test_rejects_invalid_columns_with_reason(households, method, columns, message):
    with pytest.raises(HubbubError, match=message):
        cluster_table(households, method, columns)


def test_evaluation_scores_each_method_on_each_table(tmp_path):
    points, truth = shapes.generate_shapes(shapes.make_rings, 100)
    pl.DataFrame(points).with_columns(ring=truth).write_csv(tmp_path / "rings.csv")
    scores = dict(compare_clustering_methods([tmp_path]).select("method", "ARI").iter_rows())
    assert scores["hierarchical DBSCAN"] > 0.95 > 0.3 > scores["agglomerative, told how many"]
    output = CliRunner().invoke(hubbub, ["evaluate", "clustering", str(tmp_path)]).output
    assert output.count("| HDBSCAN") == 4


@pytest.mark.parametrize("estimator", [HierarchicalDBSCAN, CompactClustering])
def test_docstring_examples_pass(estimator):
    failed, attempted = doctest.testmod(sys.modules[estimator.__module__])
    assert (failed, attempted > 0) == (0, True)
