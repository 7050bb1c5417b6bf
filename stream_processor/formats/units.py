"""Converts measurements in other units and notations to degrees, meters, decibels and lux."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl
lazy import shapely

from stream_processor.formats import values
from stream_processor.formats.apps import KMH_PER_MPS

KNOTS_PER_MPS = 3600 / 1852
SEMICIRCLES_PER_DEGREE = 2**31 / 180
_FEET_PER_METER = 1 / 0.3048
_MPH_PER_MPS = 3600 / 1609.344
_LENGTH_UNITS = {
    **dict.fromkeys(["m", "meter", "meters", "metre", "metres"], 1.0),
    **dict.fromkeys(["ft", "feet"], _FEET_PER_METER),
    **{"mm": 1000.0, "cm": 100.0, "km": 0.001},
}
# For each field, the number of each unit that equals one of the field's own unit.
_UNITS_BY_FIELD: dict[str, dict[str, float]] = {
    "lat": {},
    "lon": {},
    **dict.fromkeys(["accuracy_m", "x_m", "y_m"], _LENGTH_UNITS),
    "speed_mps": {
        **dict.fromkeys(["m/s", "mps"], 1.0),
        **dict.fromkeys(["km/h", "kmh", "kph"], KMH_PER_MPS),
        **dict.fromkeys(["kn", "kt", "kts", "knots"], KNOTS_PER_MPS),
        "mph": _MPH_PER_MPS,
    },
    "noise_db": dict.fromkeys(["db", "dba", "db(a)", "dbspl", "dbaspl"], 1.0),
    "light_lux": {"lx": 1.0, "lux": 1.0, "klx": 0.001},
}
# Fields that hold another field's quantity in another unit, each with that field and the divisor.
_SCALED_FIELDS = {
    "speed_kmh": ("speed_mps", KMH_PER_MPS),
    "speed_knots": ("speed_mps", KNOTS_PER_MPS),
    "speed_mph": ("speed_mps", _MPH_PER_MPS),
    "accuracy_ft": ("accuracy_m", _FEET_PER_METER),
    **{
        f"{axis}_{unit}": (axis, divisor)
        for axis in ("lat", "lon")
        for unit, divisor in (("e7", 1e7), ("e6", 1e6), ("semicircles", SEMICIRCLES_PER_DEGREE))
    },
}
NUMERIC_FIELDS = frozenset(_UNITS_BY_FIELD.keys() | _SCALED_FIELDS.keys())
POSITION_FIELDS = ("position", "lat_lon", "lon_lat")  # each holds both coordinates in one cell

_HEMISPHERES = {"lat": "NS", "lon": "EW"}
_NUMBER_AND_UNIT_PATTERN = r"^\s*±?\s*(?<number>.*\d)\s*(?<unit>[A-Za-z][A-Za-z/() ]*)$"
_ANGLE_PART = r"\d+(?:[.,]\d+)?"
_ANGLE_SEPARATOR = r"(?:[^\w.,+-]|º|deg)"  # a degree, minute or second sign, a colon or a space
_ANGLE_TEMPLATE = (
    rf"^\s*(?<prefix>[{{0}}+-])?\s*(?<degrees>{_ANGLE_PART})"
    rf"(?:{_ANGLE_SEPARATOR}+(?<minutes>{_ANGLE_PART})"
    rf"(?:{_ANGLE_SEPARATOR}+(?<seconds>{_ANGLE_PART}))?)?"
    rf"{_ANGLE_SEPARATOR}*(?<suffix>[{{0}}])?\s*$"
)
_DECIMAL = r"[-+]?\d{1,3}\.\d+"
_PAIR_PATTERNS = (
    r"^(?<first>[\d\W]+[NS])[ ,;]+(?<second>[\d\W]+[EW])$",
    r"^(?<first>[NS][\d\W]*?)[ ,;]+(?<second>[EW][\d\W]+)$",
    r"\[\s*(?<first>[-+\d.e]+)\s*,\s*(?<second>[-+\d.e]+)\s*[,\]]",
    rf"^(?:geo:|\()?\s*(?<first>{_DECIMAL})°?[ ,;]+(?<second>{_DECIMAL})°?(?:[ ,;)].*)?$",
)
_PRECISE_PAIR_PATTERN = r"^(?:geo:|\()?-?\d\d?\.\d{4,}°?[ ,;]+-?\d{1,3}\.\d{4,}°?\)?$"
# WKT, or WKB in hexadecimal.
_GEOMETRY_PATTERN = r"(?i)^(?:(?:SRID=\d+;)?POINT[ ZM]*\(|0[01][0-9a-f]{40,}$)"


def get_base_field(field: str) -> str:
    """Return the sample field whose quantity `field` holds, such as `lat` for `lat_e7`."""
    return _SCALED_FIELDS.get(field, (field,))[0]


def parse_measurements(cells: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """Parse the columns of `cells` that are in `NUMERIC_FIELDS`. An invalid cell becomes null.

    Returns:
        Each column under its own name, in the unit of its base field.
    """
    columns = {name: column for name, column in cells.items() if name in NUMERIC_FIELDS}
    numbers = dict(zip(columns, values.parse_numbers(list(columns.values())), strict=True))
    divisors: dict[str, float | pl.Series] = {
        name: _SCALED_FIELDS[name][1] for name in columns if name in _SCALED_FIELDS
    }
    unparsed_fields = [
        name
        for name, column in columns.items()
        if column.dtype == pl.String and len(values.find_unparsed_cells(column, numbers[name]))
    ]
    for name in unparsed_fields:
        if name in _HEMISPHERES:
            columns[name] = _parse_angles(columns[name], name).fill_null(numbers[name])
        else:
            columns[name], cell_divisors = _split_units(columns[name], get_base_field(name))
            divisors[name] = cell_divisors.fill_null(divisors.get(name, 1.0))
    if unparsed_fields:
        numbers = dict(zip(columns, values.parse_numbers(list(columns.values())), strict=True))
    for name in {"lat_e7", "lon_e7"} & numbers.keys():
        # Some Google exports wrote negative values as unsigned.
        numbers[name] -= (numbers[name] > 1.8e9).cast(pl.Float64) * 2**32
    for name, divisor in divisors.items():
        # polars multiplies by a scalar divisor's reciprocal, which changes the last digit.
        divisor_column = pl.Series(np.broadcast_to(np.asarray(divisor), len(numbers[name])))
        numbers[name] /= divisor_column
    for axis, name in (("lat", "north_south"), ("lon", "east_west")):
        if axis in numbers and name in cells:
            numbers[axis] = _apply_hemispheres(numbers[axis], cells[axis], cells[name], axis)
    return numbers


def _split_units(text: pl.Series, field: str) -> tuple[pl.Series, pl.Series]:
    """Return `text` without the units that suit `field`, and each cell's divisor or null."""
    parts = text.str.extract_groups(_NUMBER_AND_UNIT_PATTERN).struct.unnest()
    unit_names = parts["unit"].str.to_lowercase().str.replace_all(" ", "")
    divisors = unit_names.replace_strict(
        _UNITS_BY_FIELD[field], default=None, return_dtype=pl.Float64
    )
    return parts["number"].zip_with(divisors.is_not_null(), text).alias(text.name), divisors


def _parse_angles(text: pl.Series, axis: str) -> pl.Series:
    """Parse `48.2N`, `48°12'00"N` and NMEA's `4812.000N` as signed degrees of `axis`."""
    text = text.str.replace("\N{MINUS SIGN}", "-")
    parts = text.str.extract_groups(_ANGLE_TEMPLATE.format(_HEMISPHERES[axis])).struct.unnest()
    degrees, minutes, seconds = (
        pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False)
        for name in ("degrees", "minutes", "seconds")
    )
    hemisphere = pl.coalesce("suffix", "prefix")
    is_nmea = pl.col("degrees").str.contains(r"^\d{4,5}[.,]") & hemisphere.is_not_null()
    magnitude = (
        pl.when(is_nmea)
        .then(pl.when(degrees % 100 < 60).then(degrees // 100 + degrees % 100 / 60))
        .when(~((minutes >= 60) | (seconds > 60)).fill_null(False))
        .then(degrees + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600)
    )
    is_negative = hemisphere.is_in(["S", "W"]) | (pl.col("prefix") == "-")
    angle = pl.when(is_negative).then(-magnitude).otherwise(magnitude)
    return parts.select(angle.alias(text.name)).to_series()


def _apply_hemispheres(
    degrees: pl.Series, cells: pl.Series, hemispheres: pl.Series, axis: str
) -> pl.Series:
    """Return `degrees` with the signs in a separate column. Some loggers also sign the number."""
    letters = hemispheres.cast(pl.String).str.strip_chars().str.head(1).str.to_uppercase()
    text = cells.cast(pl.String).str.strip_chars() + letters
    return _parse_angles(text, axis).fill_null(degrees)


def is_position(cell: str, has_position_header: bool) -> bool:
    """Return whether `cell` holds a point or a pair of coordinates.

    Without `has_position_header`, a pair needs 4 decimals, as other sensors write vectors too.
    """
    patterns = _PAIR_PATTERNS if has_position_header else (_PRECISE_PAIR_PATTERN,)
    return any(
        re.search(pattern.replace("(?<", "(?P<"), cell[:200])
        for pattern in (_GEOMETRY_PATTERN, *patterns)
    )


def parse_positions(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the latitudes and longitudes in a column of `POSITION_FIELDS`. Invalid cells are null.

    WKT and WKB have the longitude first. So has a pair in square brackets, as in GeoJSON, unless
    the column is `lat_lon`. Any other pair has the latitude first, unless the column is `lon_lat`.
    """
    text = text.str.strip_chars()
    groups = [pl.first().str.extract_groups(pattern).struct for pattern in _PAIR_PATTERNS]
    first, second = (
        pl.coalesce(group.field(name) for group in groups) for name in ("first", "second")
    )
    is_lon_first = pl.lit(text.name == "lon_lat")
    if text.name == "position":
        is_lon_first = pl.first().str.contains("[", literal=True)
    pairs = text.to_frame().select(
        lat=pl.when(is_lon_first).then(second).otherwise(first),
        lon=pl.when(is_lon_first).then(first).otherwise(second),
    )
    lat, lon = (
        column.cast(pl.Float64, strict=False).fill_null(_parse_angles(column, column.name))
        for column in pairs
    )
    if len(row_indexes := text.str.contains(_GEOMETRY_PATTERN).arg_true()):
        points = _parse_geometries(text.gather(row_indexes))
        lat.scatter(row_indexes, pl.Series(shapely.get_y(points), nan_to_null=True))
        lon.scatter(row_indexes, pl.Series(shapely.get_x(points), nan_to_null=True))
    return lat, lon


def _parse_geometries(text: pl.Series) -> np.typing.NDArray[np.object_]:
    is_wkb = text.str.starts_with("0").to_numpy()
    cells = text.str.replace(r"(?i)^SRID=\d+;", "").to_numpy()
    geometries = np.empty(len(cells), object)
    with np.errstate(invalid="ignore", over="ignore"):
        geometries[is_wkb] = shapely.from_wkb(cells[is_wkb], on_invalid="ignore")
        geometries[~is_wkb] = shapely.from_wkt(cells[~is_wkb], on_invalid="ignore")
    geometries[shapely.is_empty(geometries)] = None
    return geometries
