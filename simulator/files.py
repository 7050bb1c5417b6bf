"""Streams a simulation's samples and ground truth to files."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
import shapely
from polars.io.plugins import register_io_source

from edge_agent.errors import HubbubError
from simulator.geometry import from_coordinates
from simulator.indoor import INDOOR_TRUTH_COLUMNS
from simulator.simulation import TRUTH_COLUMNS, Simulation

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.f+00:00"
SUFFIXES = (".csv", ".jsonl", ".csv.gz", ".jsonl.gz", ".parquet")


def write_samples(
    simulation: Simulation, end_ms: int, path: Path, on_progress: Callable[[int], None]
) -> int:
    """Write the samples before `end_ms` to `path`, and return their count.

    The suffix of `path` selects the format; one outside SUFFIXES raises HubbubError. `on_progress`
    receives the time of each hour's last sample, in Unix milliseconds.
    """
    sample_count = 0

    def generate_frames() -> Iterator[pl.DataFrame]:
        nonlocal sample_count
        for frame in simulation.hours(simulation.start_ms, end_ms):
            sample_count += len(frame)
            yield frame
            if len(frame):
                on_progress(frame["time"].to_physical()[-1])

    _write_frames(generate_frames(), path)
    return sample_count


def write_indoor_samples(simulation: Simulation, end_ms: int, path: Path) -> list[Path]:
    """Write each building's samples beside `path`, as NAME.SITE.SUFFIX, and return those paths."""
    suffix_length = len(next(filter(path.name.lower().endswith, SUFFIXES), ""))
    stem, suffix = path.name[:-suffix_length], path.name[-suffix_length:]
    paths = [path.with_name(f"{stem}.{item.site}{suffix}") for item in simulation.plan.buildings]
    for building, site_path in zip(simulation.buildings, paths, strict=True):
        _write_frames(building.iterate_hours(simulation.start_ms, end_ms), site_path)
    return paths


def write_truth(
    simulation: Simulation, end_ms: int, output_directory: Path, h3_resolution: int
) -> None:
    """Write the ground truth before `end_ms` in `output_directory`, with cells of that size."""
    hours = simulation.hours(simulation.start_ms, end_ms, truth=True)
    _write_frames(
        (hour.select("device", "time", *TRUTH_COLUMNS) for hour in hours),
        output_directory / "samples.csv",
    )
    _write_frames([simulation.stays(simulation.start_ms, end_ms)], output_directory / "stays.csv")
    _write_frames([simulation.get_phones()], output_directory / "phones.csv")
    _write_frames([simulation.get_venues()], output_directory / "venues.csv")
    _write_frames([simulation.get_sources()], output_directory / "sources.csv")
    street_truth = simulation.compute_street_truth(simulation.start_ms, end_ms)
    _write_frames([street_truth.get_streets()], output_directory / "streets.csv")
    _write_frames([street_truth.get_cells(h3_resolution)], output_directory / "cells.csv")
    write_street_map(simulation, output_directory / "streets.geojsonl")
    for building in simulation.buildings:
        name = f"site-{building.building.site}"
        hours = building.iterate_hours(simulation.start_ms, end_ms, truth=True)
        _write_frames(
            (hour.select("device", "time", "floor", *INDOOR_TRUTH_COLUMNS) for hour in hours),
            output_directory / f"{name}.csv",
        )
        features = [_build_feature(*zone) for zone in building.list_zones()]
        collection = {"type": "FeatureCollection", "features": features}
        (output_directory / f"{name}.geojson").write_text(json.dumps(collection))


def write_street_map(simulation: Simulation, path: Path) -> None:
    """Write the streets and the public venues as GeoJSON lines, which `osm_path` accepts."""
    lines, attributes = simulation.city.streets.get_lines()
    features = []
    for line, street in zip(lines, attributes.iter_rows(named=True), strict=True):
        points = from_coordinates(shapely.get_coordinates(line))
        lat, lon = simulation.city.projection.to_degrees(points)
        tags = {"osm_id": street["way"], "name": street["name"], "highway": street["highway"]}
        tags["foot"] = "yes" if street["is_walkable"] else "no"
        tags["simulated"] = "no" if simulation.plan.streets else "yes"  # decides the map's credit
        features.append((shapely.linestrings(lon, lat), tags))
    for venue in simulation.get_venues().filter("public").iter_rows(named=True):
        tags = {"name": venue["name"], "amenity": venue["category"].lower().replace(" ", "_")}
        features.append((shapely.Point(venue["lon"], venue["lat"]), tags))
    path.write_text("".join(f"{json.dumps(_build_feature(*item))}\n" for item in features))


def _build_feature(geometry: shapely.Geometry, properties: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": geometry.__geo_interface__}


def _write_frames(frames: Iterable[pl.DataFrame], path: Path) -> None:
    name = path.name.lower()
    if not name.endswith(SUFFIXES):
        raise HubbubError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        _write_parquet(iter(frames), path)
        return
    with ExitStack() as files:
        file: IO[bytes] = files.enter_context(path.open("wb"))
        if name.endswith(".gz"):
            # The header has no file name or time, so that the output is reproducible.
            file = cast(IO[bytes], files.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)))
        for index, frame in enumerate(frames):
            frame = frame.with_columns(pl.col(pl.Datetime).dt.to_string(TIME_FORMAT))
            is_csv = name.removesuffix(".gz").endswith(".csv")
            text = frame.write_csv(include_header=not index) if is_csv else frame.write_ndjson()
            file.write(text.encode())


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(frames)
    source = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    source.sink_parquet(path)
