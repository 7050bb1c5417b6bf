"""Scores the noise map against true levels, or against phones that were left out of it.

The baseline is a constant: the mean of the true levels, or the mean of each phone's own levels.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from h3.api.basic_int import int_to_str
from scipy.spatial import KDTree

from edge_agent.errors import HubbubError
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.noise.device_windows import select_usable_readings
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise_map.grid import BIN_SHIFT, compute_spots
from stream_processor.batch.replay import Replay
from stream_processor.formats import ReadOptions, SampleBatch, read_batches
from stream_processor.formats.tables import read_table
from stream_processor.model.arrays import FloatArray
from stream_processor.model.history import MapTables, NoiseHistory
from stream_processor.model.records import (
    E7,
    READING_DTYPE,
    ReadingArray,
    concatenate_records,
    select_records,
)
from stream_processor.model.time_range import MAX_TIME_MS
from stream_processor.queries.results import compute_map_tables
from stream_processor.settings import Settings

MINIMAL_COLUMNS = ("device", "time", "lat", "lon", "accuracy_m", "noise_db")
EXCLUDED_TAGS_PATTERN = r"\b(indoor|test)\b"
FOLD_COUNT = 5


def read_columns(path: Path, *names: str) -> pl.DataFrame:
    """Read the table at `path`. Raises `HubbubError` if it lacks one of the columns `names`."""
    table = read_table(path).rename(lambda name: name.strip().lower())
    if not set(names) <= set(table.columns):
        raise HubbubError(f"{path.name} needs the columns {', '.join(names)}")
    return table


def read_sample_batches(
    path: Path, tracks_path: Path | None, options: ReadOptions
) -> list[SampleBatch]:
    """Read samples, without the tracks that `tracks_path` tags as indoor or as a test."""
    if tracks_path is None:
        return list(read_batches([path], options))
    tracks = read_columns(tracks_path, "track", "tags")
    excluded = tracks.filter(pl.col("tags").cast(pl.String).str.contains(EXCLUDED_TAGS_PATTERN))
    with TemporaryDirectory() as directory:
        kept_path = Path(directory, "samples.csv")
        read_columns(path, "track").join(excluded, "track", "anti").drop("track").write_csv(
            kept_path
        )
        return list(read_batches([kept_path], options))


def compute_readings(
    batches: list[SampleBatch], settings: Settings, *, is_minimal: bool = False
) -> ReadingArray:
    """Return the readings in order of time. With `is_minimal`, only `MINIMAL_COLUMNS` are used."""

    def clear_columns(batch: SampleBatch) -> SampleBatch:
        cleared = batch.samples.drop(MINIMAL_COLUMNS).clear(len(batch.samples))
        return SampleBatch(batch.samples.with_columns(cleared), batch.rejected)

    history = Replay(map(clear_columns, batches) if is_minimal else batches, settings).noise_history
    readings = concatenate_records(history.readings, READING_DTYPE)
    return select_records(readings, np.argsort(readings["time"], kind="stable"))


def score_levels(estimates: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each level that `truth` has. The rows of both tables correspond."""
    rows = []
    for level in (name for name in ("laeq_db", "lden_db", "lnight_db") if name in truth.columns):
        pairs = pl.DataFrame(
            {"error": estimates[level] - truth[level], "true": truth[level].cast(pl.Float64)}
        ).with_columns(estimates["uncertainty_db"])
        error = pl.col("error")
        rows.append(
            pairs.drop_nulls("error").select(
                level=pl.lit(level),
                count=pl.len(),
                published=pl.len() / max(1, truth[level].count()),
                rmse_db=(error**2).mean().sqrt(),
                constant_rmse_db=pl.col("true").std(0),
                bias_db=error.mean(),
                within_2u=(error.abs() <= 2 * pl.col("uncertainty_db")).mean(),
            )
        )
    return pl.concat(rows)


def score_cells(cells: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Score the `noise_map` table against the true levels of each `cell`."""
    return score_levels(
        truth.select("cell").join(cells, "cell", "left", maintain_order="left"), truth
    )


def find_nearest_segments(streets: pl.DataFrame, lat: FloatArray, lon: FloatArray) -> pl.DataFrame:
    """Return the row of `streets` whose midpoint is nearest to each position."""
    tree = KDTree(convert_to_cartesian(streets["lat"].to_numpy(), streets["lon"].to_numpy()))
    indices: list[int] = tree.query(convert_to_cartesian(lat, lon))[1].tolist()
    return streets[indices]


def score_points(streets: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Score the `streets` table against true levels at `lat` and `lon`."""
    lat, lon = truth.select("lat", "lon").cast(pl.Float64).to_numpy().T
    return score_levels(find_nearest_segments(streets, lat, lon), truth)


def _predict_readings(
    tables: MapTables, readings: ReadingArray, settings: Settings
) -> pl.DataFrame:
    lat, lon = readings["lat_e7"] / E7, readings["lon_e7"] / E7
    cells = compute_h3_cells(lat, lon, settings.noise.h3_resolution)
    if tables.streets is None:
        ids = pl.DataFrame({"cell": list(map(int_to_str, cells.tolist()))}, {"cell": pl.String})
        predicted = ids.join(tables.cells, "cell", "left", maintain_order="left")
    else:
        predicted = find_nearest_segments(tables.streets, lat, lon)
    return pl.DataFrame(
        {
            "device": readings["device"],
            "reading": np.arange(len(readings)),
            "50 m square": compute_spots(lat, lon) >> BIN_SHIFT,
            "cell": cells,
            "level_db": readings["level_db"].astype(np.float64),
            "predicted_db": predicted["laeq_db"],
        }
    ).drop_nulls("predicted_db")


def _predict_folds(readings: ReadingArray, settings: Settings) -> Iterator[pl.DataFrame]:
    devices = np.random.default_rng(0).permutation(np.unique(readings["device"]))
    for fold in range(FOLD_COUNT):
        is_left_out = np.isin(readings["device"], devices[fold::FOLD_COUNT])
        tables = compute_map_tables(
            NoiseHistory([select_records(readings, ~is_left_out)]), settings
        )
        left_out = select_records(readings, is_left_out)
        usable = select_usable_readings(left_out, 0, MAX_TIME_MS, settings.noise)
        yield _predict_readings(tables, usable, settings)


def score_left_out_phones(readings: ReadingArray, settings: Settings) -> pl.DataFrame:
    """Predict each phone's levels from a map of the other phones, in `FOLD_COUNT` folds.

    A phone's offset is unknown, so its levels and their predictions are each taken about their own
    mean. There is one row for each unit within which the phone's readings are averaged first.
    """
    predictions, rows = pl.concat(_predict_folds(readings, settings)), []
    for unit in ("reading", "50 m square", "cell"):
        levels = pl.col("level_db", "predicted_db")
        means = predictions.group_by("device", unit).agg(levels.mean())
        centered = means.filter(pl.len().over("device") > 1).select(
            levels - levels.mean().over("device")
        )
        error_db, constant_db = (
            (values**2).mean().sqrt()
            for values in (pl.col("level_db") - pl.col("predicted_db"), pl.col("level_db"))
        )
        rows.append(
            centered.select(
                unit=pl.lit(unit),
                count=pl.len(),
                rmse_db=error_db,
                constant_rmse_db=constant_db,
                ratio=error_db / constant_db,
            )
        )
    return pl.concat(rows)
