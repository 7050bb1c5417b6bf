"""The names that the city view's search finds."""

import polars as pl

from stream_processor.settings import Settings
from stream_processor.views.basemap import load_basemap

POI_SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "poi": pl.String(),
        "category": pl.String(),
    }
)


def encode_name_index(pois: pl.DataFrame, settings: Settings) -> str:
    """Return a JSON array of the public `pois` that have a name or category, and of the streets.

    Each object has the keys of `POI_SCHEMA`. A street's `poi` is null.
    """
    columns = pois.select(name for name in POI_SCHEMA if name in pois.columns)
    frames = [POI_SCHEMA.to_frame(), columns]
    if settings.osm_path:
        frames.append(load_basemap(settings.osm_path).street_names)
    names = pl.concat(frames, how="diagonal_relaxed")
    return names.filter(pl.coalesce("name", "category").is_not_null()).write_json()
