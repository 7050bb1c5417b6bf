"""The MQTT payloads of campaigns: a worker's offer, and the tasks that it is recruited for."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from edge_agent.schema import TimedMessage

CAMPAIGN_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
MAX_PRICE = 1e9
MAX_VERTEX_COUNT = 5_000

Position = tuple[Annotated[float, Field(ge=-180, le=180)], Annotated[float, Field(ge=-90, le=90)]]
Ring = Annotated[list[Position], Field(min_length=4)]


class Offer(TimedMessage):
    """A price for one campaign, or for any. It replaces the previous offer; null withdraws it."""

    price: Annotated[float, Field(ge=0, le=MAX_PRICE)] | None
    campaign: Annotated[str, Field(pattern=CAMPAIGN_PATTERN)] | None = None


class Area(BaseModel):
    """A GeoJSON MultiPolygon, less than 180 degrees wide."""

    type: Literal["MultiPolygon"] = "MultiPolygon"
    coordinates: Annotated[list[Annotated[list[Ring], Field(min_length=1)]], Field(min_length=1)]

    @field_validator("coordinates")
    @classmethod
    def _check_size(cls, polygons: list[list[Ring]]) -> list[list[Ring]]:
        if sum(len(ring) for rings in polygons for ring in rings) > MAX_VERTEX_COUNT:
            raise ValueError(f"an area may have at most {MAX_VERTEX_COUNT:,} vertices; simplify it")
        return polygons

    def contains(self, lat: Any, lon: Any) -> Any:
        """Return whether the area contains the point, or each point if given arrays of degrees.

        Longitudes are measured from the first vertex, so that an area can span the antimeridian.
        """
        origin_lon = self.coordinates[0][0][0][0] - 180
        east = (lon - origin_lon) % 360
        is_in_area = lat > 90  # false, in the shape of the input
        for rings in self.coordinates:
            is_in_polygon = lat > 90
            for ring in rings:
                for (lon1, lat1), (lon2, lat2) in zip(ring, ring[1:] + ring[:1], strict=True):
                    if lat1 != lat2:
                        east1, east2 = (lon1 - origin_lon) % 360, (lon2 - origin_lon) % 360
                        crossing_east = east1 + (lat - lat1) / (lat2 - lat1) * (east2 - east1)
                        is_in_polygon ^= ((lat1 > lat) != (lat2 > lat)) & (east < crossing_east)
            is_in_area |= is_in_polygon
        return is_in_area


class Task(BaseModel):
    """Check in at places of these `categories` (none means any), or measure noise more often."""

    model_config = ConfigDict(allow_inf_nan=False)

    campaign: str
    asks_for: Literal["pois", "noise"]
    area: Area
    start: float  # Unix seconds
    end: float
    categories: list[str]
    interval_s: Annotated[float, Field(ge=1)]
    price: float

    def covers(self, time_s: float, lat: float | None, lon: float | None) -> bool:
        """Return whether the task is active at `time_s` and its area contains the position."""
        if lat is None or lon is None:
            return False
        return self.start <= time_s < self.end and bool(self.area.contains(lat, lon))


class Tasks(BaseModel):
    """The retained message on a worker's `task` topic."""

    v: Literal[1] = 1
    tasks: list[Task]


def get_sampling_interval_s(
    tasks: Iterable[Task],
    default_interval_s: float,
    time_s: float,
    lat: float | None,
    lon: float | None,
) -> float:
    """Return the minimum of `default_interval_s` and the intervals of applicable noise tasks."""
    task_intervals_s = (
        task.interval_s
        for task in tasks
        if task.asks_for == "noise" and task.covers(time_s, lat, lon)
    )
    return min([default_interval_s, *task_intervals_s])
