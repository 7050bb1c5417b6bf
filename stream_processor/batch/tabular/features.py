"""Selects the feature columns of a table, and converts them to points."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from sklearn.impute import KNNImputer
from sklearn.preprocessing import StandardScaler

from edge_agent.errors import HubbubError
from stream_processor.analytics.clustering.result import Features
from stream_processor.formats import headers
from stream_processor.model.earth import EARTH_RADIUS_M

LABEL_HEADERS = ("label", "class", "target", "status", "category")
IDENTIFIER_HEADERS = ("id", "device", "cluster")
# Coordinates share a unit, and scaling would distort the shapes. They are scaled only if their
# standard deviations differ by a factor of `MAX_COORDINATE_SCALE_RATIO` or more.
COORDINATE_HEADERS = {"x", "y", "z", "xm", "ym", "zm"}
MAX_COORDINATE_SCALE_RATIO = 4
MAX_CATEGORIES = 20
MAX_IMPUTATION_ROWS = 5000


def find_column(table: pl.DataFrame, name: str) -> str:
    """Return the header that matches `name`, ignoring case and punctuation.

    Raises:
        HubbubError: No header matches exactly, and there is no unique normalized match.
    """
    matches = [
        header
        for header in table.columns
        if headers.normalize_header(header) == headers.normalize_header(name)
    ]
    if name in table.columns or len(matches) == 1:
        return name if name in table.columns else matches[0]
    raise HubbubError(
        f"no column is named {name!r}; the columns are {', '.join(table.columns[:40])}"
    )


def find_label_column(table: pl.DataFrame) -> str | None:
    """Return the first column whose header is in `LABEL_HEADERS`, or None."""
    normalized_headers = {headers.normalize_header(header): header for header in table.columns}
    return next(
        (normalized_headers[name] for name in LABEL_HEADERS if name in normalized_headers), None
    )


def find_numeric_columns(table: pl.DataFrame, label_column: str | None) -> list[str]:
    """Return the numeric and boolean columns, except `label_column`, ids and row numbers."""

    def is_identifier(column: pl.Series) -> bool:
        is_row_number = column.dtype.is_integer() and len(column) > 2 and (column.diff() == 1).all()
        return is_row_number or headers.normalize_header(column.name) in IDENTIFIER_HEADERS

    return [
        column.name
        for column in table
        if (column.dtype.is_numeric() or column.dtype == pl.Boolean)
        and column.count()
        and column.name != label_column
        and not is_identifier(column)
    ]


def extract_features(table: pl.DataFrame, columns: Sequence[str], scale: bool = True) -> Features:
    """Convert `columns` to points, standardized if `scale` is true.

    A missing value is imputed from the five nearest rows. A row with no values is not usable.

    Raises:
        HubbubError: `columns` is empty, or a column is empty or cannot be converted to numbers.
    """
    if not columns:
        raise HubbubError("the table has no numeric column; select columns with --columns")
    values = pl.DataFrame([encoded for name in columns for encoded in _encode_column(table[name])])
    is_usable = values.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    values = values.filter(is_usable)
    scaler = StandardScaler()
    points = scaler.fit_transform(values.to_numpy())
    if np.isnan(points).any():
        rows = np.random.default_rng(0).permutation(len(points))[:MAX_IMPUTATION_ROWS]
        points = KNNImputer(keep_empty_features=True).fit(points[rows]).transform(points)
    are_coordinates = {headers.normalize_header(name) for name in columns} <= COORDINATE_HEADERS
    if not scale or (
        are_coordinates and scaler.scale_.max() < MAX_COORDINATE_SCALE_RATIO * scaler.scale_.min()
    ):
        points = scaler.inverse_transform(points)
    return Features(values, points, is_usable.to_numpy())


def extract_position_features(table: pl.DataFrame, columns: Sequence[str]) -> Features:
    """Convert latitude and longitude to Earth-centered points in meters.

    A row is not usable if its position is missing, out of range or (0, 0).

    Raises:
        HubbubError: The two columns cannot be identified, or no row is usable.
    """
    column_indices = headers.match_headers(list(columns) or table.columns, {})
    if "lat" in column_indices and "lon" in column_indices:
        columns = [(columns or table.columns)[column_indices[field]] for field in ("lat", "lon")]
    if len(columns) != 2:
        raise HubbubError("haversine needs two columns, as in --columns latitude,longitude")
    lat, lon = (_cast_to_finite(table[name]) for name in columns)
    is_usable = (lat.abs().le(90) & lon.abs().le(180) & ((lat != 0) | (lon != 0))).fill_null(False)
    if not is_usable.any():
        raise HubbubError(f"{lat.name} and {lon.name} contain no latitude and longitude in degrees")
    values = pl.DataFrame([lat, lon]).filter(is_usable)
    lat_rad, lon_rad = np.radians(values.to_numpy().T)
    vectors = np.c_[
        np.cos(lat_rad) * np.cos(lon_rad), np.cos(lat_rad) * np.sin(lon_rad), np.sin(lat_rad)
    ]
    return Features(values, vectors * EARTH_RADIUS_M, is_usable.to_numpy())


def _encode_column(column: pl.Series) -> list[pl.Series]:
    """Return `column` as floats, or one-hot encoded if it has up to `MAX_CATEGORIES` strings."""
    if column.dtype == pl.String and 0 < column.drop_nulls().n_unique() <= MAX_CATEGORIES:
        categories = column.drop_nulls().unique().sort()
        return [
            (column == category).cast(pl.Float64).alias(f"{column.name} is {category}")
            for category in categories
        ]
    return [_cast_to_finite(column)]


def _cast_to_finite(column: pl.Series) -> pl.Series:
    """Cast `column` to floats, with nulls for NaN and infinity, or raise `HubbubError`."""
    if column.dtype.is_nested():
        raise HubbubError(f"column {column.name} contains lists or structs, not numbers")
    numbers = column.cast(pl.Float64, strict=False)
    for text in column.filter(numbers.is_null()).drop_nulls().head(1):
        raise HubbubError(f"column {column.name} must be numeric, but contains {text!r}")
    numbers = numbers.set(~numbers.is_finite().fill_null(False), None)
    if not numbers.count():
        raise HubbubError(f"column {column.name} is empty")
    return numbers
