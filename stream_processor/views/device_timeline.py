"""Encodes the result tables of one device as the JSON that the participant view reads."""

from collections.abc import Mapping, Sequence

import polars as pl
from pydantic_core import to_json

from edge_agent.schema import Correction
from stream_processor.views.features import format_datetime_columns

TIMELINE_TABLES = ("stays", "places", "trips", "legs", "exposure")


def encode_json_rows(table: pl.DataFrame) -> str:
    """Encode `table` as a JSON array of objects. Times keep the UTC offset of their time zone."""
    return format_datetime_columns(table).write_json()


def build_device_timeline(
    device: str,
    tables: Mapping[str, pl.DataFrame],
    max_rows: int,
    corrections: Sequence[Correction] = (),
) -> str:
    """Encode the rows of `device` as a JSON object with one array per table.

    Args:
        device: The device name.
        tables: The tables in `TIMELINE_TABLES`, in time order. They may include other devices.
        max_rows: How many of the newest stays, trips and exposure rows to include. Only the places
            and legs that those refer to are included.
        corrections: The device's corrections that are in effect.
    """
    device_tables = {
        name: tables[name].filter(device=device).drop("device") for name in TIMELINE_TABLES
    }
    device_tables |= {
        name: device_tables[name].tail(max_rows) for name in ("stays", "trips", "exposure")
    }
    device_tables["places"] = device_tables["places"].filter(
        pl.col("place").is_in(device_tables["stays"]["place"].implode())
    )
    device_tables["legs"] = device_tables["legs"].filter(
        pl.col("trip").is_in(device_tables["trips"]["trip"].implode())
    )
    members = [f'"{name}":{encode_json_rows(rows)}' for name, rows in device_tables.items()]
    members.append(f'"corrections":{to_json(corrections, exclude_none=True).decode()}')
    return f'{{"device":{to_json(device).decode()},{",".join(members)}}}'
