"""Sends indoor samples, and reads the live zones."""

import json

import polars as pl

from stream_processor.ingest import validate_message
from stream_processor.ingest.validation import append_to_log
from stream_processor.views.zones import read_zones


def make_walk(end_ms, site="hall", **fields):
    """Return 20 s of samples that walk from the cell x0y0 into x1y0, and end at `end_ms`."""
    return [
        {"time": end_ms / 1000 - 19 + index, "site": site, "x_m": index, "y_m": 5, **fields}
        for index in range(20)
    ]


def make_plan(*names):
    """Return GeoJSON with a 10 m square for each of `names`, in a row along the x axis."""
    features = [
        {
            "properties": {"name": name},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, 0], [x + 10, 0], [x + 10, 10], [x, 10], [x, 0]]],
            },
        }
        for x, name in zip(range(0, 10 * len(names), 10), names, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


async def send_samples(harness, devices, samples):
    """Send the same `samples` from each of `devices`, through validation and the device stage."""
    payload, now_ms = json.dumps(samples).encode(), harness.clock.now_ms
    results = [validate_message(device, payload, now_ms, harness.settings) for device in devices]
    await append_to_log(harness.log, results)
    await harness.drain_log()


async def read_live_zones(store, site):
    """Return the properties of the zones of `site`, by id."""
    features = map(json.loads, await read_zones(store, site))
    return {feature["id"]: feature["properties"] for feature in features}


def build_live_flows(zones):
    """Convert the result of `read_live_zones` to the columns of flows.csv."""
    rows = [
        (zone["zone"], zones[destination_id]["zone"], count)
        for zone in zones.values()
        for destination_id, count in zone["flows"].items()
    ]
    return pl.DataFrame(rows, ["from_zone", "to_zone", "people"], orient="row")
