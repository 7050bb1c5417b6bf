"""Scores both environment presets against labeled samples or labeled stays."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.device.frames import classify_environment
from stream_processor.analytics.environment.evidence import OPPOSITE_CLASSES
from stream_processor.batch.replay import replay_batches
from stream_processor.evaluation.stays import find_overlaps, read_samples, read_truth
from stream_processor.formats import ReadOptions, headers, read_batches, values
from stream_processor.formats.tables import read_table
from stream_processor.formats.times import TimeReader
from stream_processor.model.samples import SAMPLE_COLUMNS, SENSOR_RANGES
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from stream_processor.settings.device import EnvironmentSettings

# The times of a walk are seconds since its start, so the start date is arbitrary.
WALK_COLUMNS = {"device": "walk", "time": "second"}
WALK_START_MS = 10**12
# The baseline: a fix is indoors if its accuracy is at least this.
BASELINE_ACCURACY_M = 10
BASELINE_PROBABILITY = (pl.col("accuracy_m") >= BASELINE_ACCURACY_M).cast(pl.Float64).fill_null(0.5)


def evaluate_environment(
    path: Path, truth_path: Path | None, options: ReadOptions, settings: Settings
) -> dict[str, pl.DataFrame]:
    """Return tables of scores, keyed by title.

    Args:
        path: A file or directory of samples.
        truth_path: A table of labeled samples or stays, or the directory that `simulate --truth`
            wrote. If it is None, the samples must have an `indoor` column.
        options: The options for reading the files.
        settings: The settings, whose `environment` section is replaced by each preset.

    Raises:
        HubbubError: A file or a required column is missing.
    """
    if truth_path is None:
        files = sorted(path.glob("*.csv*")) if path.is_dir() else [path]
        if not files:
            raise HubbubError(f"{path} contains no CSV file")
        return {
            file.name: score_samples(read_labeled_samples(file, options), settings)
            for file in files
        }
    tables = {}
    for file in (
        [truth_path / "samples.csv", truth_path / "stays.csv"]
        if truth_path.is_dir()
        else [truth_path]
    ):
        if "start" in map(str.lower, read_table(file, options).columns):
            labels = read_truth(file, options, ("start", "end", "indoor"))
            tables["Stays"] = score_stay_environments(path, labels, options, settings)
        else:
            labels = read_truth(file, options, ("time", "indoor")).select(
                "device", pl.col("time").cast(SAMPLE_COLUMNS["time"]), truth=_parse_labels("indoor")
            )
            labeled_samples = read_samples(path, options).join(labels, ["device", "time"], "left")
            tables["Samples"] = score_samples(labeled_samples, settings)
    return tables


def read_labeled_samples(path: Path, options: ReadOptions) -> pl.DataFrame:
    """Read a table of samples with the standard columns, and its `indoor` column as `truth`.

    Raises:
        HubbubError: The table has no time column or no `indoor` column.
    """
    table = read_table(path, options).rename(
        lambda name: "truth" if name.lower() == "indoor" else name
    )
    is_walk_table = {*WALK_COLUMNS.values()} <= {*table.columns}
    fields = headers.match_headers(
        table.columns, {**(WALK_COLUMNS if is_walk_table else {}), **options.columns}
    )
    if "truth" not in table.columns or "time" not in fields:
        raise HubbubError(f"{path} needs the columns time and indoor, or a --truth file")
    columns = {field: table[:, column_index] for field, column_index in fields.items()}
    time_ms = TimeReader(options.timezone, options.date_order).parse_times(columns["time"])
    parsed_columns = {
        "time": (time_ms + is_walk_table * WALK_START_MS).cast(SAMPLE_COLUMNS["time"])
    }
    parsers: dict[str, Callable[[pl.Series], pl.Series]] = {
        "device": values.parse_text,
        "charging": values.parse_booleans,
        "activity": values.parse_activities,
        **dict.fromkeys(SENSOR_RANGES, lambda column: column.cast(pl.Float64, strict=False)),
    }
    parsed_columns |= {
        field: parse(columns[field]) for field, parse in parsers.items() if field in columns
    }
    samples = pl.concat([SAMPLE_COLUMNS.to_frame(), pl.DataFrame(parsed_columns)], how="diagonal")
    return samples.with_columns(
        pl.col("device").fill_null(path.name), truth=values.parse_booleans(table["truth"])
    )


def score_samples(labeled_samples: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Score each preset and the baseline on all samples, and on those with `accuracy_m`."""
    predictions = {
        preset: classify_environment(labeled_samples, preset_settings)
        for preset, preset_settings in _build_preset_settings(settings).items()
    }
    predictions["baseline"] = labeled_samples.with_columns(indoor=BASELINE_PROBABILITY)
    rows = []
    for preset, predicted in predictions.items():
        scored = predicted.drop_nulls("truth")
        for subset_name, subset in (
            ("with accuracy", scored.drop_nulls("accuracy_m")),
            ("all", scored),
        ):
            rows.append({"preset": preset, "rows": subset_name, **_compute_scores(subset)})
    return pl.DataFrame(rows)


def score_stay_environments(
    path: Path, labels: pl.DataFrame, options: ReadOptions, settings: Settings
) -> pl.DataFrame:
    """Score each preset's detected stays, each against the labeled stay that it overlaps most."""
    questions = {name: other for name, other in OPPOSITE_CLASSES.items() if name in labels.columns}
    labels = labels.select("device", "start", "end", *map(_parse_labels, questions)).drop_nulls(
        "indoor"
    )
    rows = []
    for preset, preset_settings in _build_preset_settings(settings).items():
        stays = replay_batches(read_batches([path], options), preset_settings, TimeRange()).stays
        pairs = find_overlaps(stays.with_columns(pl.col("start", "end").dt.epoch("ms")), labels)
        pairs = pairs.sort("shared").unique(["device", "start"], keep="last")
        for question, opposite in questions.items():
            classes = pl.col("environment").str.split(" ").list
            margin = classes.contains(question).cast(pl.Int8) - classes.contains(opposite)
            scored = pairs.select(indoor=(1 + margin) / 2, truth=f"{question}_true").drop_nulls()
            rows.append({"preset": preset, "question": question, **_compute_scores(scored)})
    scored = pairs.select(indoor=BASELINE_PROBABILITY, truth="indoor_true")
    rows.append({"preset": "baseline", "question": "indoor", **_compute_scores(scored)})
    return pl.DataFrame(rows)


def compute_balanced_accuracy(scored: pl.DataFrame) -> float | None:
    """Return the mean recall of both classes, or None if `truth` has only one class.

    `scored` has the columns `indoor` (a probability) and `truth`. An unclassified row, whose
    probability is 0.5, counts as half correct.
    """
    prediction = ((pl.col("indoor") - 0.5).sign() + 1) / 2
    recalls = scored.group_by("truth").agg(recall=(1 - (prediction - pl.col("truth")).abs()).mean())
    return float(recalls["recall"].sum()) / 2 if len(recalls) == 2 else None


def _compute_scores(scored: pl.DataFrame) -> dict[str, float | None]:
    return {
        "count": len(scored),
        "balanced_accuracy": compute_balanced_accuracy(scored),
        "unclassified": scored.select((pl.col("indoor") == 0.5).mean()).item(),
    }


def _build_preset_settings(settings: Settings) -> dict[str, Settings]:
    presets = EnvironmentSettings(preset="field"), EnvironmentSettings(preset="paper")
    return {
        environment.preset: settings.model_copy(update={"environment": environment})
        for environment in presets
    }


def _parse_labels(name: str) -> pl.Expr:
    return pl.col(name).map_batches(values.parse_booleans, return_dtype=pl.Boolean)
