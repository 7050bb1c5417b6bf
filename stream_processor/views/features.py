"""Encodes result tables as the GeoJSON that is stored under the public keys."""

from collections.abc import Mapping

import polars as pl


def format_datetime_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Convert each datetime column to ISO 8601 strings with the UTC offset of its time zone."""
    return table.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"))


def _encode_points(table: pl.DataFrame, *extra_members: pl.Expr) -> pl.Series:
    """Encode each row as a Point feature with `extra_members`, and every column as a property."""
    feature = pl.struct(
        pl.lit("Feature").alias("type"),
        *extra_members,
        geometry=pl.struct(type=pl.lit("Point"), coordinates=pl.concat_list("lon", "lat")),
        properties=pl.struct(pl.all()),
    )
    return format_datetime_columns(table).select(feature.struct.json_encode()).to_series()


def encode_features(table: pl.DataFrame, id_column: str) -> dict[str, bytes]:
    """Return a GeoJSON Point feature for each row, keyed by `id_column`. Needs `lat` and `lon`."""
    if table.is_empty():
        return {}
    encoded = _encode_points(table, pl.col(id_column).alias("id")).cast(pl.Binary)
    return dict(zip(table[id_column].cast(pl.String), encoded, strict=True))


def decode_properties(features: Mapping[str, bytes], columns: pl.Schema) -> pl.DataFrame:
    """Return the properties `columns` of `features`, which `encode_features` encoded, by id."""
    encoded = pl.Series([features[key] for key in sorted(features)], dtype=pl.Binary)
    decoded = encoded.cast(pl.String).str.json_decode(pl.Struct({"properties": pl.Struct(columns)}))
    return decoded.struct.field("properties").struct.unnest()


def encode_lines(table: pl.DataFrame, id_column: str) -> pl.Series:
    """Encode each row as a LineString feature along its lists `path_lat` and `path_lon`."""
    vertices = table.select("path_lon", "path_lat").with_row_index().explode("path_lon", "path_lat")
    lines = vertices.group_by("index", maintain_order=True).agg(
        line=pl.concat_list("path_lon", "path_lat")
    )
    feature = pl.struct(
        type=pl.lit("Feature"),
        id=id_column,
        geometry=pl.struct(type=pl.lit("LineString"), coordinates=lines["line"]),
        properties=pl.struct(pl.exclude("path_lon", "path_lat")),
    )
    return table.select(feature.struct.json_encode()).to_series()


def encode_windows(noise: pl.DataFrame) -> dict[str, bytes]:
    """Return a FeatureCollection of each window's clusters, keyed by its start in Unix seconds."""
    if noise.is_empty():
        return {}
    rows = pl.DataFrame({"start": noise["start"].dt.epoch("s"), "feature": _encode_points(noise)})
    windows = rows.group_by("start").agg(pl.col("feature").str.join(","))
    return {
        str(start): f'{{"type":"FeatureCollection","features":[{features}]}}'.encode()
        for start, features in windows.iter_rows()
    }
