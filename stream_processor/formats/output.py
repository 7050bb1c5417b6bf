"""Writes tables that spreadsheets, GeoPandas and QGIS can open without conversion."""

import gzip
import json
from dataclasses import fields
from pathlib import Path
from typing import IO, cast

import polars as pl
import polars.selectors as cs

from edge_agent.errors import HubbubError
from stream_processor.formats import geometry
from stream_processor.formats.tables import read_table
from stream_processor.model.results import Results

FORMATS = ("csv", "geojson", "parquet")
SUFFIXES = (".csv", ".tsv", ".jsonl", ".geojson", ".parquet")

# A spreadsheet evaluates text with this prefix as a formula, unless it is a negative number.
_FORMULA_PATTERN = r"^(\s*[=+@\-]|[\t\r])"
_NEGATIVE_NUMBER_PATTERN = r"^-\d+(\.\d+)?$"
_GEOPARQUET_METADATA = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": []}},  # WGS 84 by default
}


def write_results(
    results: Results, rejected: pl.DataFrame, output_directory: Path, format: str = "csv"
) -> None:
    """Write the result tables in `format`, rejected.csv and summary.json to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in (field.name for field in fields(results) if field.name != "summary"):
        table: pl.DataFrame | None = getattr(results, name)
        path = output_directory / f"{name}.{format}"
        if table is None:
            path.unlink(missing_ok=True)  # an earlier run's
        elif format == "csv":
            write_table(geometry.add_wkt_column(table), path)
        elif format == "geojson":
            with open(path, "wb") as file:
                _write_geojson(geometry.drop_paths(table), geometry.build_geometries(table), file)
        else:
            wkb = geometry.encode_wkb(geometry.build_geometries(table))
            geometry.drop_paths(table).with_columns(geometry=wkb).write_parquet(
                path, metadata={"geo": json.dumps(_GEOPARQUET_METADATA)}
            )
    write_table(rejected, output_directory / "rejected.csv")
    summary = json.dumps(results.summary, indent=2, default=str)
    (output_directory / "summary.json").write_text(summary + "\n", encoding="utf-8")


def read_result(output_directory: Path, name: str, required_columns: list[str]) -> pl.DataFrame:
    """Read the newest table `name` that `write_results` wrote. All formats give equal values.

    Raises:
        HubbubError: The table is missing, is damaged or lacks one of `required_columns`.
    """
    existing_paths = [
        path for format in FORMATS if (path := output_directory / f"{name}.{format}").exists()
    ]
    if not existing_paths:
        raise HubbubError(
            f"{output_directory}: it has no {name} table; give the --out of a replay or export"
        )
    path = max(existing_paths, key=lambda path: path.stat().st_mtime_ns)
    try:
        if path.suffix == ".parquet":
            table = _format_for_spreadsheets(read_table(path).drop("geometry"))
        elif path.suffix == ".geojson":
            rows = [feature["properties"] for feature in json.loads(path.read_bytes())["features"]]
            table = pl.DataFrame(
                rows or {key: [] for key in required_columns}, infer_schema_length=None
            )
            table = _format_for_spreadsheets(table)
        else:
            table = read_table(path).drop("WKT", strict=False)
    except json.JSONDecodeError, UnicodeError, KeyError, TypeError, pl.exceptions.PolarsError:
        raise HubbubError(f"{path}: it is truncated or damaged") from None
    if missing_columns := [key for key in required_columns if key not in table]:
        raise HubbubError(f"{path}: it has no column {missing_columns[0]}")
    return table


def write_table(table: pl.DataFrame, path: Path | str) -> None:
    """Write `table` in the format that the suffix of `path` selects, optionally with `.gz`.

    Raises:
        HubbubError: The suffix is not in `SUFFIXES`.
    """
    path = Path(path)
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in SUFFIXES:
        raise HubbubError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    is_compressed = name.endswith(".gz")
    with gzip.GzipFile(path, "wb", 3, mtime=0) if is_compressed else open(path, "wb") as stream:
        file = cast(IO[bytes], stream)
        if suffix == ".parquet":
            table.write_parquet(file)
        elif suffix == ".geojson":
            _write_geojson(table, geometry.build_geometries(table), file)
        elif suffix == ".jsonl":
            _format_iso_times(table).write_ndjson(file)
        else:
            _format_for_spreadsheets(table).write_csv(
                file, separator="\t" if suffix == ".tsv" else ","
            )


def _format_iso_times(table: pl.DataFrame) -> pl.DataFrame:
    """Format datetimes as ISO 8601.

    A column has milliseconds in all rows or in none, as parsers that infer the format require.
    """

    def format_column(times: pl.Series) -> pl.Series:
        fraction = "%.3f" if times.dt.millisecond().max() else ""
        offset = "%:z" if cast(pl.Datetime, times.dtype).time_zone else ""
        return times.dt.to_string(f"%Y-%m-%dT%H:%M:%S{fraction}{offset}")

    return table.with_columns(map(format_column, table.select(cs.datetime())))


def _format_for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Escape formulas in cells and headers, encode nested values as JSON, and format datetimes."""

    def escape_formula(text: pl.Expr) -> pl.Expr:
        is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(
            _NEGATIVE_NUMBER_PATTERN
        )
        return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()

    def encode_json(name: str) -> pl.Expr:
        encoded = pl.struct(pl.col(name).alias("v")).struct.json_encode()
        value_json = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(pl.col(name).is_not_null()).then(value_json).alias(name)

    escaped = table.with_columns(
        escape_formula((cs.string(include_categorical=True) | cs.enum()).cast(pl.String)),
        *(encode_json(name) for name, dtype in table.schema.items() if dtype.is_nested()),
    )
    names = pl.DataFrame({"name": table.columns}, {"name": pl.String})
    names = names.select(escape_formula(pl.col("name")))
    return _format_iso_times(escaped).rename(dict(zip(table.columns, names["name"], strict=True)))


def _write_geojson(table: pl.DataFrame, shapes: geometry.GeometryArray, file: IO[bytes]) -> None:
    properties = _format_iso_times(table).select(pl.struct(pl.all()).struct.json_encode())
    features = (
        '{"type":"Feature","geometry":'
        + geometry.encode_geojson(shapes).fill_null("null")
        + ',"properties":'
        + properties.to_series()
        + "}"
    )
    file.write(b'{"type":"FeatureCollection","features":[\n')
    file.write(features.str.join(",\n").item().encode())
    file.write(b"\n]}\n")
