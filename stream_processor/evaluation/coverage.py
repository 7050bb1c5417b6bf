"""Evaluates the coverage and accuracy of the noise map that a simulated fleet produces."""

from collections.abc import Iterator
from typing import Protocol

import polars as pl
from numpy.typing import ArrayLike

from stream_processor.batch.replay import Replay
from stream_processor.evaluation.noise_map import score_cells
from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.model.arrays import FloatArray
from stream_processor.model.history import NoiseHistory
from stream_processor.model.time_range import TimeRange
from stream_processor.queries.results import compute_map_tables
from stream_processor.settings import Settings


class SimulatedCity(Protocol):
    """The part of the simulator's interface that the evaluations use."""

    def hours(self, start_ms: int, end_ms: int) -> Iterator[pl.DataFrame]:
        """Yield the phones' samples in the time range, one hour at a time."""

    def level_db(self, lat: ArrayLike, lon: ArrayLike, time_ms: ArrayLike) -> FloatArray:
        """Return the true outdoor level at each position and time."""


def simulate_noise_history(
    city: SimulatedCity, period: TimeRange, settings: Settings
) -> NoiseHistory:
    """Replay the city's samples in `period`, and return the resulting noise readings."""
    no_rejections = pl.DataFrame(schema=REJECTED_COLUMNS)
    batches = (
        SampleBatch(samples, no_rejections)
        for samples in city.hours(period.start_ms, period.end_ms)
    )
    return Replay(batches, settings).noise_history


def evaluate_coverage(
    city: SimulatedCity, truth: pl.DataFrame, period: TimeRange, settings: Settings
) -> pl.DataFrame:
    """Return one row with the published shares of the streets' length, and the cells' errors.

    `truth` has each `cell` with its `street_m` and its true levels in `period`.
    """
    cells = compute_map_tables(simulate_noise_history(city, period, settings), settings).cells
    laeq, lden = score_cells(cells, truth.select("cell", "laeq_db", "lden_db")).to_dicts()
    share = pl.col("street_m") / truth["street_m"].sum()
    return cells.join(truth.select("cell", "street_m"), "cell").select(
        cells=pl.col("laeq_db").count(),
        published=share.filter(pl.col("laeq_db").is_not_null()).sum(),
        with_lden=share.filter(pl.col("lden_db").is_not_null()).sum(),
        laeq_rmse_db=pl.lit(laeq["rmse_db"], pl.Float64),
        lden_rmse_db=pl.lit(lden["rmse_db"], pl.Float64),
        constant_rmse_db=pl.lit(laeq["constant_rmse_db"], pl.Float64),
        within_2u=pl.lit(laeq["within_2u"], pl.Float64),
    )
