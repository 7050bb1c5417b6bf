"""The true long-term levels of street segments and H3 cells.

The periods and penalties of Lden (Directive 2002/49/EC) are stated here apart from the pipeline's,
because the truth is what the pipeline is tested against.
"""

from collections.abc import Callable
from dataclasses import dataclass

import h3
import numpy as np
import polars as pl
import shapely

from simulator.city import City
from simulator.geometry import FloatArray, PointArray, from_coordinates

MAX_SEGMENT_M = 100.0
POINT_FRACTIONS = np.array([1 / 6, 1 / 2, 5 / 6])  # where a segment is evaluated
TIME_STEP_MS = 1_800_000
MAX_BATCH_SIZE = 1_000_000  # points times instants
PERIODS = ("day", "evening", "night")
PERIOD_HOURS, PERIOD_PENALTIES_DB, DAY_START_H = (12, 4, 8), (0, 5, 10), 7


@dataclass(frozen=True)
class StreetTruth:
    """`points` has a row for each evaluated point, with its mean energy overall and by period."""

    points: pl.DataFrame

    def get_streets(self) -> pl.DataFrame:
        """Return each segment of at most MAX_SEGMENT_M, with its midpoint and levels."""
        return self.points.group_by("street", maintain_order=True).agg(
            pl.col("way", "name", "highway").first(),
            pl.col("lat", "lon").get(len(POINT_FRACTIONS) // 2),
            *_build_level_expressions(),
        )

    def get_cells(self, h3_resolution: int) -> pl.DataFrame:
        """Return each cell's levels, as energy means over the length of its walkable streets."""
        points = self.points.filter("is_walkable")
        cells = [h3.latlng_to_cell(*row, h3_resolution) for row in points["lat", "lon"].rows()]
        return (
            points.group_by(cell=pl.Series(cells, dtype=pl.String))
            .agg(*_build_level_expressions(), street_m=pl.col("length_m").sum().round())
            .sort("cell")
        )


def compute_street_truth(
    city: City,
    times_s: FloatArray,
    hours: FloatArray,
    compute_level_db: Callable[[PointArray, FloatArray, FloatArray], FloatArray],
) -> StreetTruth:
    """Average `compute_level_db` along the streets, over `times_s` with the local `hours`."""
    lines, attributes = city.streets.get_lines()
    lengths_m = shapely.length(lines)
    counts = np.ceil(lengths_m / MAX_SEGMENT_M).astype(int)
    line_indices = np.arange(len(lines)).repeat(counts)
    indices_in_line = np.arange(counts.sum()) - (counts.cumsum() - counts)[line_indices]
    fractions = (indices_in_line[:, None] + POINT_FRACTIONS) / counts[line_indices, None]
    line_indices = line_indices.repeat(len(POINT_FRACTIONS))
    points = from_coordinates(
        shapely.get_coordinates(
            shapely.line_interpolate_point(lines[line_indices], fractions.ravel(), normalized=True)
        )
    )

    periods = np.cumsum(PERIOD_HOURS).searchsorted((hours - DAY_START_H) % 24, "right")
    sums = np.zeros((len(PERIODS), len(points)))
    batch_size = max(MAX_BATCH_SIZE // len(points), 1)
    for start in range(0, len(times_s), batch_size):
        rows = np.arange(start, min(start + batch_size, len(times_s)))
        level_db = compute_level_db(
            np.tile(points, len(rows)),
            times_s[rows].repeat(len(points)),
            hours[rows].repeat(len(points)),
        )
        is_in_period = periods[rows] == np.arange(len(PERIODS))[:, None]
        sums += is_in_period @ 10 ** (level_db.reshape(len(rows), -1) / 10)

    lat, lon = city.projection.to_degrees(points)
    instant_counts = np.bincount(periods, minlength=len(PERIODS))
    return StreetTruth(
        attributes[line_indices].with_columns(
            *(
                pl.Series(name, period_sum) / count
                for name, period_sum, count in zip(PERIODS, sums, instant_counts, strict=True)
            ),
            overall=pl.Series(sums.sum(axis=0)) / len(times_s),
            street=np.arange(len(points)) // len(POINT_FRACTIONS),
            length_m=(lengths_m / counts)[line_indices] / len(POINT_FRACTIONS),
            lat=lat,
            lon=lon,
        )
    )


def _build_level_expressions() -> list[pl.Expr]:
    """Return a group's length-weighted levels. One is null if a period that it needs is absent."""
    penalized = pl.sum_horizontal(
        pl.col(name) * (hours / 24 * 10 ** (penalty_db / 10))
        for name, hours, penalty_db in zip(PERIODS, PERIOD_HOURS, PERIOD_PENALTIES_DB, strict=True)
    )
    energies = {"laeq_db": pl.col("overall"), "lden_db": penalized, "lnight_db": pl.col("night")}
    weight = pl.col("length_m") / pl.col("length_m").sum()
    return [
        (10 * (energy * weight).sum().log10()).fill_nan(None).round(2).alias(name)
        for name, energy in energies.items()
    ]
