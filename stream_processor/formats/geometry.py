"""Builds the geometry of each row of a result table.

shapely and h3 are imported lazily, because CSV, the default format, needs neither.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import h3
lazy import shapely

type GeometryArray = NDArray[np.object_]


def add_wkt_column(table: pl.DataFrame) -> pl.DataFrame:
    """Add a `WKT` column, which GDAL, and therefore GeoPandas and QGIS, read as the geometry."""
    if _has_paths(table):
        return table.rename({"path": "WKT"})
    if "lat" not in table or "lon" not in table:
        return table
    return table.with_columns(WKT=pl.format("POINT ({} {})", "lon", "lat"))


def build_geometries(table: pl.DataFrame) -> GeometryArray:
    """Return a hexagon for each map cell, its path for each trip, and otherwise a point.

    A row without a position gets None.
    """
    if "cell" in table and "alert" not in table:
        return np.array(
            [shapely.Polygon(_compute_cell_boundary(cell)) for cell in table["cell"]], object
        )
    if _has_paths(table):
        return np.asarray(shapely.from_wkt(table["path"].to_list()), object)
    geometries = np.full(len(table), None)
    if "lat" in table and "lon" in table:
        positions = table.select("lon", "lat").cast(pl.Float64).to_numpy()
        is_finite = np.isfinite(positions).all(axis=1)
        geometries[is_finite] = shapely.points(positions[is_finite])
    return geometries


def drop_paths(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` without the column that `build_geometries` converts to lines."""
    return table.drop("path") if _has_paths(table) else table


def _has_paths(table: pl.DataFrame) -> bool:
    return "from_place" in table and "path" in table


def _compute_cell_boundary(cell: str) -> NDArray[np.float64]:
    corners = np.array(h3.cell_to_boundary(cell))[:, ::-1]
    # Unwrap longitudes, so that a cell on the antimeridian does not span 360 degrees.
    corners[:, 0] = np.unwrap(corners[:, 0], period=360)
    return corners.round(6)


def encode_wkb(geometries: GeometryArray) -> pl.Series:
    return pl.Series(shapely.to_wkb(geometries).tolist(), dtype=pl.Binary)


def encode_geojson(geometries: GeometryArray) -> pl.Series:
    return pl.Series(shapely.to_geojson(geometries).tolist(), dtype=pl.String)
