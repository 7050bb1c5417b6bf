"""Scores stay detectors against labeled stays.

A truth table has the columns `device`, `start`, `end`, `lat`, `lon` and optionally `kind`. A `stay`
must be detected, a `pause` may be detected, and a `span` is the period in which its device is
evaluated. A detection matches a stay if their intersection is at least half their union and they
are within 500 m. The errors are the missed stays plus the unmatched detections.
"""

import math
from collections.abc import Collection
from pathlib import Path

import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.device.frames import detect_stays_with_parameters
from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.mobility.parameters import (
    PRESETS,
    DetectorParameters,
    build_detector_parameters,
)
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.formats.tables import read_table
from stream_processor.formats.times import TimeReader
from stream_processor.settings.device import StaySettings

MIN_OVERLAP = 0.5
MAX_OFFSET_M = 500
MIN_FALSE_POSITIVE_MS = 600_000
SWEEP_MINUTES = (5, 10, 15, 20, 30, 60)
CLASSIC_RADIUS_M = 200
SAMPLE_SUFFIXES = (".csv", ".csv.gz", ".parquet", ".jsonl", ".jsonl.gz")


def find_labeled_files(path: Path, truth_path: Path | None) -> list[tuple[Path, Path]]:
    """Return pairs of a samples path and a truth path.

    If `truth_path` is None, the truth of a file NAME is NAME_truth.csv in the same directory.

    Raises:
        HubbubError: `truth_path` is None, and no file has a truth table of stays.
    """
    if truth_path:
        return [(path, truth_path / "stays.csv" if truth_path.is_dir() else truth_path)]
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    pairs = [
        (file, file.with_name(f"{file.name.removesuffix(suffix)}_truth.csv"))
        for file in files
        for suffix in SAMPLE_SUFFIXES
        if file.name.endswith(suffix)
    ]
    pairs = [pair for pair in pairs if pair[1].exists() and "end" in read_table(pair[1]).columns]
    if not pairs:
        raise HubbubError(f"{path} has no NAME_truth.csv of stays; specify one with --truth")
    return pairs


def read_samples(path: Path, options: ReadOptions) -> pl.DataFrame:
    """Read all valid samples at `path` into one table."""
    return pl.concat(batch.samples for batch in read_batches([path], options))


def read_truth(path: Path, options: ReadOptions, required_columns: Collection[str]) -> pl.DataFrame:
    """Read a truth table, with `device` as text and the required times as Unix milliseconds.

    Raises:
        HubbubError: `device` or one of `required_columns` is missing, or a time is invalid.
    """
    table = read_table(path, options).rename(str.lower)
    if options.device:
        table = table.with_columns(device=pl.lit(options.device))
    if missing := [name for name in ("device", *required_columns) if name not in table.columns]:
        raise HubbubError(f"{path} has no column named {missing[0]}")
    reader = TimeReader(options.timezone, options.date_order)
    times = [
        reader.parse_times(table[name]).alias(name)
        for name in {"time", "start", "end"} & {*required_columns}
    ]
    for column in times:
        if column.has_nulls():
            raise HubbubError(f"{path} has a row whose {column.name} is not a time")
    return table.with_columns(*times, pl.col("device").cast(pl.String))


def read_true_stays(path: Path, options: ReadOptions) -> pl.DataFrame:
    """Read a truth table of stays. `kind` defaults to `stay`.

    Raises:
        HubbubError: The table is invalid, has no stay, or has a stay without a position.
    """
    truth = read_truth(path, options, ("start", "end", "lat", "lon"))
    kind = pl.col("kind").str.to_lowercase() if "kind" in truth.columns else pl.lit("stay")
    truth = truth.with_columns(pl.col("lat", "lon").cast(pl.Float64, strict=False), kind=kind)
    stays = truth.filter(kind="stay")
    if stays.is_empty() or stays["lat"].has_nulls() or stays["lon"].has_nulls():
        raise HubbubError(f"{path} needs one or more stays, each with a lat and a lon")
    return truth


def compare_stay_detectors(
    samples: pl.DataFrame, truth: pl.DataFrame, settings: StaySettings
) -> pl.DataFrame:
    """Score both presets and the classic detector, which has a fixed radius and no validation.

    Raises:
        HubbubError: `truth` and `samples` have no device in common.
    """
    if not truth["device"].is_in(samples["device"].unique().implode()).any():
        raise HubbubError("the truth contains none of the samples' devices")
    return pl.DataFrame(
        {"method": method, **score_stays(detect_stays_with_parameters(samples, parameters), truth)}
        for method, parameters in _build_detectors(settings).items()
    )


def sweep_min_duration(
    samples: pl.DataFrame, truth: pl.DataFrame, settings: StaySettings
) -> pl.DataFrame:
    """Return each method's error count for each minimum stay duration in `SWEEP_MINUTES`."""
    rows = []
    for minutes in SWEEP_MINUTES:
        varied_settings = settings.model_copy(update={"min_duration_s": 60 * minutes})
        errors = compare_stay_detectors(samples, truth, varied_settings).select("method", "errors")
        rows.append({"minutes": minutes, **dict(errors.iter_rows())})
    return pl.DataFrame(rows)


def _build_detectors(settings: StaySettings) -> dict[str, DetectorParameters]:
    methods = {
        name: build_detector_parameters(settings.model_copy(update={"preset": name}))
        for name in PRESETS
    }
    classic = methods["paper"]._replace(
        radius_m=CLASSIC_RADIUS_M, error_factor=0, max_exit_m=math.inf, max_silence_ms=math.inf
    )
    return {**methods, "classic": classic}


def score_stays(detected: pl.DataFrame, truth: pl.DataFrame) -> dict[str, float]:
    """Return the error counts, F1 and `wrong_time` of the `detected` stays.

    `wrong_time` is the fraction of the evaluated time that is misclassified as stay or travel.
    """
    stays, pauses = (truth.filter(kind=kind).with_row_index("label") for kind in ("stay", "pause"))
    spans = (
        truth.filter((pl.col("kind") == "span") | (pl.col("kind") != "span").all().over("device"))
        .group_by("device")
        .agg(pl.col("start").min(), pl.col("end").max())
    )
    detected = detected.with_columns(pl.col("start", "end").dt.epoch("ms"))
    evaluated = find_overlaps(detected, spans).select(
        "device",
        "lat",
        "lon",
        start=pl.max_horizontal("start", "start_true"),
        end=pl.min_horizontal("end", "end_true"),
    )
    evaluated = evaluated.with_row_index("detection")
    stay_overlaps, pause_overlaps = (
        find_overlaps(evaluated, stays),
        find_overlaps(evaluated, pauses),
    )

    union_ms = _compute_duration_ms() + _compute_duration_ms("_true") - pl.col("shared")
    time_matches = stay_overlaps.filter(pl.col("shared") >= MIN_OVERLAP * union_ms)
    positions = time_matches.select("lat", "lon", "lat_true", "lon_true").iter_rows()
    is_near = pl.Series(
        [compute_haversine_m(*pair) <= MAX_OFFSET_M for pair in positions], dtype=pl.Boolean
    )
    matches = time_matches.filter(is_near).unique("label").unique("detection")
    accepted_detections = pl.concat([matches["detection"], pause_overlaps["detection"]]).implode()
    extra_count = len(
        evaluated.filter(
            _compute_duration_ms() >= MIN_FALSE_POSITIVE_MS,
            ~pl.col("detection").is_in(accepted_detections),
        )
    )
    missed_count = len(stays) - len(matches)

    detected_ms, true_ms, evaluated_ms = (
        periods.select(_compute_duration_ms().sum()).item() for periods in (evaluated, stays, spans)
    )
    wrong_ms = (
        detected_ms + true_ms - 2 * stay_overlaps["shared"].sum() - pause_overlaps["shared"].sum()
    )
    return {
        "stays": len(stays),
        "missed": missed_count,
        "extra": extra_count,
        "errors": missed_count + extra_count,
        "f1": 2 * len(matches) / (2 * len(matches) + missed_count + extra_count),
        "wrong_time": wrong_ms / max(evaluated_ms, 1),
    }


def find_overlaps(detected: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Return each pair of one device's periods that overlap, with the overlap in ms as `shared`.

    Columns of `truth` that `detected` also has get the suffix `_true`.
    """
    overlap_ms = pl.min_horizontal("end", "end_true") - pl.max_horizontal("start", "start_true")
    pairs = detected.lazy().join(truth.lazy(), on="device", suffix="_true", maintain_order="left")
    return pairs.with_columns(shared=overlap_ms).filter(pl.col("shared") > 0).collect()


def _compute_duration_ms(suffix: str = "") -> pl.Expr:
    return pl.col(f"end{suffix}") - pl.col(f"start{suffix}")
