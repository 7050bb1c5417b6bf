"""A building with indoor positioning, and the visitors who walk through it.

Each floor has a corridor along the x axis, with a row of rooms on either side and stairs in the
middle. A visitor enters at x = 0 on floor 0, stays in a few rooms, and leaves the same way. A visit
lasts less than an hour, so an hour's samples depend only on its own arrivals and the hour before.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import shapely

from simulator.geometry import FloatArray, draw_normal_points
from simulator.plan import Building
from simulator.schedules import HOUR_S

ROOM_SIZE_M, CORRIDOR_WIDTH_M = 12.0, 6.0
CORRIDOR_Y_M = ROOM_SIZE_M + CORRIDOR_WIDTH_M / 2
WALL_CLEARANCE_M = 3.0
WALKING_SPEED_MPS, FLOOR_CHANGE_S = 1.2, 15.0
MAX_ROOMS_PER_VISIT = 4
MEDIAN_DWELL_S, MAX_DWELL_S = 150.0, 480.0
INDOOR_TRUTH_COLUMNS = ("true_x_m", "true_y_m")
INDOOR_SCHEMA = pl.Schema(
    {
        "device": pl.String(),
        "time": pl.Datetime("ms", "UTC"),
        "site": pl.String(),
        "x_m": pl.Float64(),
        "y_m": pl.Float64(),
        "floor": pl.Int64(),
        **dict.fromkeys(INDOOR_TRUTH_COLUMNS, pl.Float64()),
    }
)


class BuildingSimulation:
    """The samples of one `building`, which are independent of the city's phones."""

    def __init__(self, building: Building, seed: int, start_ms: int, zone: ZoneInfo) -> None:
        self.building, self._start_ms, self._zone = building, start_ms, zone
        self._seed = [seed, 8, *building.site.encode()]
        self._length_m = ROOM_SIZE_M * building.rooms_per_side
        floors, sides, columns = np.indices((building.floors, 2, building.rooms_per_side))
        self._room_floors = floors.ravel()
        self._room_corners = (
            ROOM_SIZE_M * columns + 1j * (ROOM_SIZE_M + CORRIDOR_WIDTH_M) * sides
        ).ravel()
        popularity = np.random.default_rng(self._seed).lognormal(0, 0.7, floors.size)
        self._room_probabilities = popularity / popularity.sum()
        self._get_arrival_samples = lru_cache(2)(self._simulate_arrivals)

    def iterate_hours(
        self, start_ms: int, end_ms: int, *, truth: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the period's samples by time and device, in one or more frames of up to an hour."""
        start_ms, hour_ms = max(start_ms, self._start_ms), HOUR_S * 1000
        for hour in range(start_ms // hour_ms, max(end_ms - 1, start_ms) // hour_ms + 1):
            bounds = max(start_ms, hour * hour_ms), min(end_ms, (hour + 1) * hour_ms)
            yield (
                pl.concat(map(self._get_arrival_samples, (hour - 1, hour)))
                .filter(pl.col("time").to_physical().is_between(*bounds, closed="left"))
                .sort("time", "device")
                .drop(() if truth else INDOOR_TRUTH_COLUMNS)
            )

    def list_zones(self) -> list[tuple[shapely.Geometry, dict[str, object]]]:
        """Return the floor plan: each room's and corridor's outline in meters, name and floor."""
        corridor = shapely.box(0, ROOM_SIZE_M, self._length_m, ROOM_SIZE_M + CORRIDOR_WIDTH_M)
        zones: list[tuple[shapely.Geometry, dict[str, object]]] = [
            (corridor, {"name": f"Corridor {floor}", "floor": floor})
            for floor in range(self.building.floors)
        ]
        rooms = zip(self._room_corners, self._room_floors.tolist(), strict=True)
        for number, (corner, floor) in enumerate(rooms, 1):
            x_m, y_m = corner.real, corner.imag
            outline = shapely.box(x_m, y_m, x_m + ROOM_SIZE_M, y_m + ROOM_SIZE_M)
            zones.append((outline, {"name": f"Room {number}", "floor": floor}))
        return zones

    def _simulate_arrivals(self, hour: int) -> pl.DataFrame:
        """Return all samples of the visitors who arrive in `hour`, counted from the Unix epoch."""
        building, rng = self.building, np.random.default_rng([*self._seed, hour + 1])
        arrivals_s = np.sort(rng.integers(0, HOUR_S, rng.poisson(building.visitors_per_hour)))
        frames = [INDOOR_SCHEMA.to_frame()]
        for index, arrival_s in enumerate(hour * HOUR_S + arrivals_s):
            arrival = datetime.fromtimestamp(arrival_s, self._zone)
            if not building.is_daily_period(np.array(arrival.hour + arrival.minute / 60)):
                continue
            waypoint_s, *waypoints = self._draw_waypoints(rng)
            elapsed_s = np.arange(0, waypoint_s[-1], building.interval_s, dtype=np.int64)
            x_m, y_m, floor = (np.interp(elapsed_s, waypoint_s, values) for values in waypoints)
            error = building.error_m * draw_normal_points(rng, len(elapsed_s))
            columns = {
                "device": f"{building.site}-{hour}-{index}",
                "time": (arrival_s + elapsed_s) * 1000,
                "site": building.site,
                "x_m": (x_m + error.real).round(2),
                "y_m": (y_m + error.imag).round(2),
                "floor": floor.round().astype(np.int64),
                "true_x_m": x_m.round(2),
                "true_y_m": y_m.round(2),
            }
            frames.append(pl.DataFrame(columns).cast(INDOOR_SCHEMA))
        return pl.concat(frames, rechunk=True)

    def _draw_waypoints(self, rng: np.random.Generator) -> FloatArray:
        """Return one visit's waypoints, as rows of elapsed seconds, x, y and floor."""
        waypoints: list[tuple[float, float, float, int]] = [(0.0, 0.0, CORRIDOR_Y_M, 0)]

        def walk_to(x_m: float, y_m: float, floor: int, dwell_s: float = 0) -> None:
            elapsed_s, last_x_m, last_y_m, last_floor = waypoints[-1]
            elapsed_s += np.hypot(x_m - last_x_m, y_m - last_y_m) / WALKING_SPEED_MPS
            elapsed_s += FLOOR_CHANGE_S * abs(floor - last_floor)
            waypoints.extend(
                (time_s, x_m, y_m, floor) for time_s in (elapsed_s, elapsed_s + dwell_s)
            )

        def follow_corridor(x_m: float, floor: int) -> None:
            if (last_floor := waypoints[-1][3]) != floor:
                walk_to(self._length_m / 2, CORRIDOR_Y_M, last_floor)
                walk_to(self._length_m / 2, CORRIDOR_Y_M, floor)
            walk_to(x_m, CORRIDOR_Y_M, floor)

        room_count = min(int(rng.integers(MAX_ROOMS_PER_VISIT)) + 1, len(self._room_floors))
        for room in rng.choice(len(self._room_floors), room_count, False, self._room_probabilities):
            offset = complex(*rng.uniform(WALL_CLEARANCE_M, ROOM_SIZE_M - WALL_CLEARANCE_M, 2))
            position, floor = self._room_corners[room] + offset, self._room_floors[room]
            follow_corridor(position.real, floor)
            dwell_s = min(MEDIAN_DWELL_S * rng.lognormal(0, 0.5), MAX_DWELL_S)
            walk_to(position.real, position.imag, floor, dwell_s)
            walk_to(position.real, CORRIDOR_Y_M, floor)
        follow_corridor(0, 0)
        return np.array(waypoints).T
