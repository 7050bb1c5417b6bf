"""Compares Hubbub's noise levels with the noise paper's methods of selecting phones.

A case is one area in one window with enough phones for a public result. An area is the neighborhood
of a site whose true level is known, or else a map cell. Each method yields at most one level for a
case. The paper's radius of 2 m is below GPS error, so its methods use `noise.radius_m`.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from scipy import stats
from sklearn.neighbors import BallTree

from edge_agent.errors import HubbubError
from stream_processor.analytics import noise
from stream_processor.analytics.noise.device_windows import (
    aggregate_by_device_window,
    select_usable_readings,
)
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise.outliers import cluster_by_position, find_inliers
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.history import NoiseHistory
from stream_processor.model.records import CalibrationArray, ReadingArray
from stream_processor.model.time_range import ALL_TIME
from stream_processor.queries.results import compute_map_tables
from stream_processor.settings import Settings
from stream_processor.settings.noise import NoiseSettings

AREA_RADIUS_M = 100.0
MAX_SUBSET_ERROR_DB, MIN_SUBSET_SIZE = 2.0, 3
SPLIT_COUNT = 10
CASE_COLUMNS = ("window", "area")
TRUTH_COLUMNS = ("lat", "lon", "level_db")


@dataclass(frozen=True)
class Comparison:
    """The scores of each method, and the paired t-test of each pair of methods."""

    methods: pl.DataFrame
    t_tests: pl.DataFrame


def _compute_calibrations(readings: ReadingArray, settings: Settings) -> CalibrationArray:
    colocations = noise.find_colocations(readings, ALL_TIME.start_ms, ALL_TIME.end_ms, settings)
    return noise.solve_calibrations(colocations, noise.NO_CALIBRATIONS, {}, settings)


def parse_true_levels(table: pl.DataFrame, file_name: str) -> pl.DataFrame:
    """Return the sites and their constant true levels in `table`, as `TRUTH_COLUMNS`.

    Raises:
        HubbubError: A column is missing, the table is empty, or a value is not a finite number.
    """
    table = table.rename(lambda name: name.strip().lower())
    if not set(TRUTH_COLUMNS) <= set(table.columns):
        raise HubbubError(f"{file_name} needs the columns {', '.join(TRUTH_COLUMNS)}")
    truth = table.select(pl.col(TRUTH_COLUMNS).cast(pl.Float64, strict=False))
    if truth.is_empty() or not np.isfinite(truth.to_numpy()).all():
        raise HubbubError(
            f"{file_name} needs at least one row, and finite numbers in {', '.join(TRUTH_COLUMNS)}"
        )
    return truth


def _assign_areas(
    lat: FloatArray, lon: FloatArray, truth: pl.DataFrame | None, settings: Settings
) -> IntArray:
    """Return the nearest site within `AREA_RADIUS_M`, or -1. Without `truth`, return the cell."""
    if truth is None or not len(lat):
        return compute_h3_cells(lat, lon, settings.noise.h3_resolution).astype(np.int64)
    site_tree = BallTree(np.radians(truth.select("lat", "lon").to_numpy()), metric="haversine")
    angle, nearest = site_tree.query(np.radians(np.column_stack([lat, lon])))
    return np.where(angle * EARTH_RADIUS_M <= AREA_RADIUS_M, nearest, -1).ravel()


def _build_case_table(
    readings: ReadingArray, truth: pl.DataFrame | None, settings: Settings
) -> pl.DataFrame:
    """Return each case's device levels in random order, with the paper's clustering results."""
    window_ms = settings.noise.window_s * 1000
    is_paper_preset = settings.noise.preset == "paper"
    readings = select_usable_readings(
        readings, ALL_TIME.start_ms, ALL_TIME.end_ms, settings.noise, is_paper_preset
    )
    device_windows, _ = aggregate_by_device_window(
        readings, readings["time"] // window_ms * window_ms
    )
    area = _assign_areas(device_windows["lat"], device_windows["lon"], truth, settings)
    _, case = np.unique(
        np.column_stack([device_windows["window"], area]), axis=0, return_inverse=True
    )
    paper_settings = NoiseSettings(preset="paper", radius_m=settings.noise.effective_radius_m)
    members, member_clusters = cluster_by_position(device_windows, paper_settings)
    spatial_cluster = np.full(len(device_windows), -1)
    is_two_phase_inlier = np.zeros(len(device_windows), np.bool_)
    spatial_cluster[members] = member_clusters
    is_two_phase_inlier[members] = find_inliers(
        device_windows["level_db"][members], member_clusters, paper_settings
    )
    table = pl.DataFrame(
        {
            "window": device_windows["window"],
            "area": area,
            "level_db": device_windows["level_db"],
            "spatial_cluster": spatial_cluster,
            "is_level_inlier": find_inliers(device_windows["level_db"], case, paper_settings),
            "is_two_phase_inlier": is_two_phase_inlier,
        }
    )
    has_enough_devices = pl.len().over(CASE_COLUMNS) >= max(2, settings.privacy.min_devices)
    return table.filter(pl.col("area") >= 0, has_enough_devices).sample(
        fraction=1, shuffle=True, seed=0
    )


def _run_baselines(device_windows: pl.DataFrame) -> list[pl.DataFrame]:
    """Return a table for each baseline method, with its level for each case."""
    level, spatial_cluster = pl.col("level_db"), pl.col("spatial_cluster")
    count = level.cum_count()
    variance = ((level**2).cum_sum() - level.cum_sum() ** 2 / count) / (count - 1)
    is_precise = (count >= MIN_SUBSET_SIZE) & (variance / count <= MAX_SUBSET_ERROR_DB**2)
    is_in_largest = spatial_cluster == spatial_cluster.filter(spatial_cluster >= 0).mode().min()
    # For each method: the mask of selected phones, and whether the others count as outliers.
    methods = {
        "full population": (count > 0, False),
        "random single phone": (count == 1, False),
        "subset": (is_precise.cum_sum() - is_precise == 0, False),
        "spatial only": (is_in_largest, True),
        "level only": (pl.col("is_level_inlier"), True),
        "two-phase (paper)": (is_in_largest & pl.col("is_two_phase_inlier"), True),
    }
    cases = device_windows.group_by(CASE_COLUMNS)
    return [
        *(
            cases.agg(
                level.filter(is_selected).mean(),
                outliers=(~is_selected).sum() * counts_outliers,
                method=pl.lit(name),
            )
            for name, (is_selected, counts_outliers) in methods.items()
        ),
        cases.agg(level.median(), outliers=0, method=pl.lit("median")),
    ]


def _run_hubbub(
    readings: ReadingArray, truth: pl.DataFrame | None, settings: Settings
) -> list[pl.DataFrame]:
    """Return the raw and the calibrated level of each case's largest public cluster."""
    calibrations = _compute_calibrations(readings, settings)
    clusters = noise.find_clusters(
        readings, ALL_TIME.start_ms, ALL_TIME.end_ms, calibrations, settings
    )
    table = noise.build_cluster_table(clusters, settings)
    area = _assign_areas(table["lat"].to_numpy(), table["lon"].to_numpy(), truth, settings)
    table = table.with_columns(window=pl.col("start").dt.epoch("ms"), area=area)
    largest = table.sort("devices", maintain_order=True).unique(CASE_COLUMNS, keep="last")
    return [
        largest.select(
            *CASE_COLUMNS, level_db=column, outliers="outliers", method=pl.lit(f"ours, {column}")
        )
        for column in ("level_db", "calibrated_db")
    ]


def compare_noise_methods(
    readings: ReadingArray, truth: pl.DataFrame | None, settings: Settings
) -> Comparison | None:
    """Score each method and run paired t-tests. Return None if there is no case.

    With `truth`, the scores include bias and RMSE, and `share` is relative to all of its sites in
    all windows that have a case.
    """
    tumbling_settings = settings.noise.model_copy(update={"step_s": settings.noise.window_s})
    settings = settings.model_copy(update={"noise": tumbling_settings})
    device_windows = _build_case_table(readings, truth, settings)
    if device_windows.is_empty():
        return None
    cases = device_windows.select(CASE_COLUMNS).unique()
    results = pl.concat(
        [*_run_baselines(device_windows), *_run_hubbub(readings, truth, settings)],
        how="vertical_relaxed",
    )
    results = results.drop_nulls("level_db").join(
        cases, CASE_COLUMNS, "semi", maintain_order="left"
    )
    possible_count = len(cases) if truth is None else len(truth) * cases["window"].n_unique()
    scores = {
        "results": pl.len(),
        "share": pl.len() / possible_count,
        "mean_db": pl.col("level_db").mean(),
        "outliers": pl.col("outliers").sum(),
    }
    if truth is not None:
        results = results.with_columns(true_db=truth["level_db"].gather(results["area"]))
        error = pl.col("level_db") - pl.col("true_db")
        scores |= {"bias_db": error.mean(), "rmse_db": (error**2).mean().sqrt()}
    methods = results.group_by("method", maintain_order=True).agg(**scores)
    return Comparison(
        methods, _run_t_tests(results.pivot("method", index=CASE_COLUMNS, values="level_db"))
    )


def _run_t_tests(levels: pl.DataFrame) -> pl.DataFrame:
    rows = []
    for first, second in combinations(levels.drop(CASE_COLUMNS).columns, 2):
        difference_db = (levels[first] - levels[second]).drop_nulls().to_numpy()
        if len(difference_db) > 1 and np.ptp(difference_db) > 1e-9:
            test = stats.ttest_1samp(difference_db, 0)
            rows.append(
                (
                    first,
                    second,
                    len(difference_db),
                    difference_db.mean(),
                    test.statistic,
                    test.pvalue,
                )
            )
    return pl.DataFrame(
        rows, ["method", "against", "cases", "difference_db", "t", "p"], orient="row"
    )


def evaluate_split_half(readings: ReadingArray, settings: Settings) -> pl.DataFrame:
    """Return the agreement of the cells' LAeq between random halves of the phones.

    Each half is calibrated and mapped independently, and `SPLIT_COUNT` splits are pooled.
    `blind_mae_db` is the baseline: the error of predicting the other half's mean level for every
    cell.
    """
    settings = settings.without_threshold()
    devices, rng = np.unique(readings["device"]), np.random.default_rng(0)

    def build_half_map(half: ReadingArray) -> pl.DataFrame:
        history = NoiseHistory([half[np.argsort(half["time"])]])
        table = compute_map_tables(history, settings).cells.drop_nulls("laeq_db")
        return table.select("cell", "devices", "laeq_db", mean_db=pl.col("laeq_db").mean())

    pairs = []
    for _ in range(SPLIT_COUNT):
        is_first_half = np.isin(readings["device"], rng.permutation(devices)[::2])
        pairs.append(
            build_half_map(readings[is_first_half]).join(
                build_half_map(readings[~is_first_half]), "cell"
            )
        )
    cells = pl.concat(pairs).join(pl.DataFrame({"devices_per_half": [1, 2, 3, 5]}), how="cross")
    difference_db = pl.col("laeq_db") - pl.col("laeq_db_right")
    baseline_error_db = (pl.col("laeq_db") - pl.col("mean_db_right")).abs()
    baseline_error_db += (pl.col("laeq_db_right") - pl.col("mean_db")).abs()
    return (
        cells.filter(pl.min_horizontal("devices", "devices_right") >= pl.col("devices_per_half"))
        .group_by("devices_per_half")
        .agg(
            cells=pl.len() / SPLIT_COUNT,
            mae_db=difference_db.abs().mean(),
            rmse_db=(difference_db**2).mean().sqrt(),
            correlation=pl.corr("laeq_db", "laeq_db_right").fill_nan(None),
            blind_mae_db=baseline_error_db.mean() / 2,
        )
        .sort("devices_per_half")
    )
