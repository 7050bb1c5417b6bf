"""Scores legs against labeled transport modes.

The score is the share of the observed travel time that lies in a leg of the right mode. That time
is the intervals between consecutive fixes whose midpoint has a label, except long gaps and the
stops that labels often include.
"""

from pathlib import Path

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.batch.replay import Replay
from stream_processor.evaluation.stays import SAMPLE_SUFFIXES, read_truth
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.formats.tables import read_table
from stream_processor.queries.results import compute_device_tables
from stream_processor.settings import Settings

MAX_GAP_MS = 660_000
STATIONARY_RADIUS_M, STATIONARY_WINDOW_MS = 200, 360_000
MODE_LABELS = {
    "walking": ("walk", "run", "running"),
    "cycling": ("bike", "bicycle", "ebike", "escooter"),
    "road": ("car", "taxi", "bus", "motorcycle"),
    "rail": ("train", "subway", "metro", "tram", "light_rail"),
}
MODE_OF_LABEL = {label: mode for mode, labels in MODE_LABELS.items() for label in (mode, *labels)}
# The baseline's bounds between the modes above, on the mean speed within SPEED_WINDOW_MS.
SPEED_BOUNDS_MPS, SPEED_WINDOW_MS = (1.6, 3.5, 20.0), 150_000


def find_labeled_files(path: Path, truth_path: Path | None) -> list[tuple[Path, Path]]:
    """Return pairs of a samples path and a truth path, which defaults to truth.csv beside it.

    Raises:
        HubbubError: `truth_path` is None, and there is no such file or no table of samples.
    """
    if truth_path:
        return [(path, truth_path)]
    truth_path = (path if path.is_dir() else path.parent) / "truth.csv"
    if not truth_path.exists():
        raise HubbubError(f"{truth_path} does not exist; specify the labels with --truth")
    if not path.is_dir():
        return [(path, truth_path)]
    files = [file for file in sorted(path.iterdir()) if file.name.endswith(SAMPLE_SUFFIXES)]
    pairs = [(file, truth_path) for file in files if "end" not in read_table(file).columns]
    if not pairs:
        raise HubbubError(f"{path} has no table of samples")
    return pairs


def evaluate_modes(
    samples_path: Path, truth_path: Path, options: ReadOptions, settings: Settings
) -> pl.DataFrame:
    """Replay the samples, and return the result of `compare_mode_classifiers` for their legs."""
    truth, batches = (
        read_true_legs(truth_path, options),
        list(read_batches([samples_path], options)),
    )
    intervals = build_labeled_intervals(pl.concat(batch.samples for batch in batches), truth)
    legs = compute_device_tables(Replay(batches, settings).devices, settings).legs
    return compare_mode_classifiers(intervals, legs)


def read_true_legs(path: Path, options: ReadOptions) -> pl.DataFrame:
    """Read `device`, `start`, `end` (Unix milliseconds), `label`, and its `mode` or null."""
    label = pl.col("mode").cast(pl.String).str.to_lowercase()
    truth = read_truth(path, options, ("start", "end", "mode"))
    mode = label.replace_strict(MODE_OF_LABEL, default=None, return_dtype=pl.String)
    return truth.select("device", "start", "end", label=label, mode=mode)


def build_labeled_intervals(samples: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Return the `device`, midpoint `time`, `duration_ms`, `speed_mps` and `expected` mode.

    Raises:
        HubbubError: No interval has a label.
    """
    fixes = samples.drop_nulls("lat").sort("device", "time")
    tracks = [_build_intervals(track) for track in fixes.partition_by("device") if len(track) > 1]
    if tracks:
        intervals = pl.concat(tracks)
        intervals = intervals.with_columns(expected=look_up_modes(intervals, truth))
        if len(labeled := intervals.drop_nulls("expected")):
            return labeled
    raise HubbubError("no travel in the samples has a label with a known mode and the same device")


def _build_intervals(track: pl.DataFrame) -> pl.DataFrame:
    times_ms = track["time"].dt.epoch("ms").to_numpy()
    lat, lon = track["lat"].to_numpy(), track["lon"].to_numpy()
    points = project_to_meters(lat, lon, np.median(lat), lon[0])
    midpoints_ms, durations_ms = (times_ms[1:] + times_ms[:-1]) // 2, np.diff(times_ms)

    def interpolate_points(shift_ms: int) -> np.ndarray:
        return np.asarray(np.interp(midpoints_ms + shift_ms, times_ms, points))

    before, after = map(interpolate_points, (-STATIONARY_WINDOW_MS, STATIONARY_WINDOW_MS))
    now = interpolate_points(0)
    is_moving = np.maximum(abs(before - now), abs(after - now)) > STATIONARY_RADIUS_M
    window_m = abs(interpolate_points(SPEED_WINDOW_MS) - interpolate_points(-SPEED_WINDOW_MS))
    table = {
        "device": track["device"][1:],
        "time": midpoints_ms,
        "duration_ms": durations_ms,
        "speed_mps": window_m / (2 * SPEED_WINDOW_MS / 1000),
    }
    return pl.DataFrame(table).filter(is_moving & (durations_ms <= MAX_GAP_MS))


def look_up_modes(rows: pl.DataFrame, legs: pl.DataFrame) -> pl.Series:
    """Return the `mode` of the leg that contains each row's `time`, which ascends by `device`."""
    matches = rows.select("device", "time").join_asof(
        legs.select("device", "start", "end", "mode").sort("device", "start"),
        left_on="time",
        right_on="start",
        by="device",
        check_sortedness=False,
    )
    return matches.select(pl.when(pl.col("time") <= pl.col("end")).then("mode")).to_series()


def compare_mode_classifiers(intervals: pl.DataFrame, legs: pl.DataFrame) -> pl.DataFrame:
    """Return the score of the `legs` table and of two baselines, overall and for each true mode."""
    totals = intervals.group_by("expected").agg(pl.col("duration_ms").sum())
    most_common = totals.sort("duration_ms", "expected")["expected"][-1]
    speed_classes = np.searchsorted(SPEED_BOUNDS_MPS, intervals["speed_mps"].to_numpy())
    legs = legs.with_columns(pl.col("start", "end").dt.epoch("ms"))
    predictions = {
        "hubbub": look_up_modes(intervals, legs),
        "speed rule": pl.Series(list(MODE_LABELS)).gather(speed_classes),
        f"always {most_common}": pl.repeat(most_common, len(intervals), eager=True),
    }
    duration_ms, expected = pl.col("duration_ms"), pl.col("expected")
    subsets = {"score": expected.is_not_null()} | {mode: expected == mode for mode in MODE_LABELS}
    shares = {
        name: duration_ms.filter(is_included, expected == pl.col("actual")).sum()
        / duration_ms.filter(is_included).sum()
        for name, is_included in subsets.items()
    }
    return pl.concat(
        intervals.with_columns(actual=actual).select(method=pl.lit(method), **shares)
        for method, actual in predictions.items()
    ).fill_nan(None)
