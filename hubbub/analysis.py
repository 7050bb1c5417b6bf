"""`hubbub.analyze`: the tables of `hubbub replay --out`, as data frames."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, overload

import polars as pl
lazy import geopandas

from edge_agent.errors import HubbubError
from hubbub.input_summary import InputSummary
from stream_processor.batch.replay import Replay
from stream_processor.formats import ReadOptions, SampleBatch, read_batches
from stream_processor.formats.frames import convert_pandas_frame, read_frame_batches
from stream_processor.formats.geometry import build_geometries
from stream_processor.formats.reading import report_rejected_rows
from stream_processor.formats.timezones import find_recording_timezone
from stream_processor.model.results import Results
from stream_processor.model.time_range import ALL_TIME
from stream_processor.settings import Settings
from stream_processor.settings.timezone import apply_default_timezone, has_timezone

type SampleSource = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str]
type BatchReader = Callable[[ReadOptions], Iterator[SampleBatch]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Results):
    """Each result table as an attribute, with the `summary` and the `rejected` input rows."""

    rejected: pl.DataFrame

    def get_tables(self) -> dict[str, pl.DataFrame]:
        """Return every table by its name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if hasattr(value, "columns")}

    def to_geopandas(self, name: str) -> Any:
        """Return the table `name` as a GeoDataFrame, with the geometry of `--format geojson`.

        Raises:
            HubbubError: There is no table `name`.
            ImportError: GeoPandas is not installed.
        """
        tables = self.get_tables()
        if name not in tables:
            raise HubbubError(f"{name!r} is not one of the tables: {', '.join(tables)}")
        table = pl.DataFrame(tables[name])
        geometries = build_geometries(table)
        return geopandas.GeoDataFrame(table.to_pandas(), geometry=geometries, crs="EPSG:4326")

    def __repr__(self) -> str:
        counts = (f"{name}: {len(table):,}" for name, table in self.get_tables().items())
        return f"<Analysis with rows in {', '.join(counts)}>"


@overload
def analyze(samples: SampleSource, settings: Settings | None = None) -> Analysis: ...
@overload
def analyze(samples: object, settings: Settings | None = None) -> Any: ...
def analyze(samples: Any, settings: Settings | None = None) -> Analysis:
    """Compute every result table. The rows are those that `hubbub replay --out` writes.

    Args:
        samples: A polars, pandas or GeoPandas frame with the columns of a table of samples, in any
            row order, or the path of a supported file, directory or archive.
        settings: The analysis settings. If None, the defaults; no settings file is read. An
            unset `timezone` is taken from the positions.

    Returns:
        The tables as pandas frames if `samples` is one, and otherwise as polars frames. Invalid
        rows are listed in `rejected`, and a warning is logged.

    Raises:
        HubbubError: An argument has the wrong type, or `samples` is unreadable or has no valid row.
    """
    settings = Settings() if settings is None else settings
    if not isinstance(settings, Settings):
        raise HubbubError(f"settings must be a hubbub.Settings, not {type(settings).__name__}")
    read_input = _select_reader(samples)
    if not has_timezone(settings):
        timezone = find_recording_timezone(read_input(ReadOptions()))
        settings = apply_default_timezone(settings, timezone)
    summary = InputSummary()
    replay = Replay(summary.observe_batches(read_input(ReadOptions(settings.timezone))), settings)
    report_rejected_rows(replay.rejected, summary.has_input())
    summary.require_input()

    results = replay.compute_results(ALL_TIME)
    values = {field.name: getattr(results, field.name) for field in fields(results)}
    values |= {"rejected": replay.rejected, "summary": results.summary | summary.build_fields()}
    if _is_pandas_frame(samples):
        values = {
            name: value.to_pandas() if isinstance(value, pl.DataFrame) else value
            for name, value in values.items()
        }
    return Analysis(**values)


def _select_reader(samples: object) -> BatchReader:
    if isinstance(samples, str | os.PathLike):
        return partial(read_batches, [Path(samples)])
    frame = _convert_to_polars(samples)
    if getattr(frame.schema.get("time"), "time_zone", None) is None:
        return partial(read_frame_batches, frame)
    # These times do not depend on `timezone`, so the frame is validated only once.
    batches = list(read_frame_batches(frame, ReadOptions()))
    return lambda options: iter(batches)


def _convert_to_polars(samples: object) -> pl.DataFrame:
    if isinstance(samples, pl.DataFrame):
        return samples
    if isinstance(samples, pl.LazyFrame):
        return samples.collect()
    if _is_pandas_frame(samples):
        return convert_pandas_frame(samples)
    raise HubbubError(
        f"samples must be a polars or pandas DataFrame or a path, not {type(samples).__name__}"
    )


def _is_pandas_frame(samples: object) -> bool:
    return hasattr(samples, "iloc") and hasattr(samples, "columns")  # pandas is not a dependency
