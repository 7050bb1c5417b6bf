"""The user's description of a simulated city: its layout, its devices and its events."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
import shapely
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator
from tzfpy import get_tz

from edge_agent.errors import HubbubError
from edge_agent.limits import MAX_LABEL_LENGTH
from edge_agent.schema import is_valid_device_name
from simulator.geometry import BoolArray, FloatArray
from simulator.venue_types import VENUE_TYPE_NAMES

MAX_LATITUDE = 85
SAMPLE_INTERVAL_S = 300
DEFAULT_CLOSURE_RADIUS_M = 200.0
PHONE_NAME_PREFIX = "sim-"

Latitude = Annotated[float, Field(ge=-MAX_LATITUDE, le=MAX_LATITUDE)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Level = Annotated[float, Field(ge=0, le=140)]
Share = Annotated[float, Field(ge=0, le=1)]
Interval = Annotated[int, Field(ge=1, le=3600)]
HouseholdSize = Annotated[int, Field(ge=1, le=10_000)]
Sensor = Literal["noise", "light", "speed", "charging", "activity"]
DEFAULT_CENTER = (51.5074, -0.1278)


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Position(_Model):
    """A validated position in degrees."""

    lat: Latitude
    lon: Longitude


class Venue(Position):
    """A place that people visit. If `kind` is None, it is derived from `category`."""

    category: Annotated[str, Field(max_length=MAX_LABEL_LENGTH)] | None = None
    kind: str | None = None
    name: str | None = None

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str | None) -> str | None:
        if kind and kind.casefold() not in VENUE_TYPE_NAMES:
            raise ValueError(f"must be one of {', '.join(VENUE_TYPE_NAMES)}")
        return kind and kind.casefold()


class Street(NamedTuple):
    """A line of at least two vertices in degrees, with its OpenStreetMap `highway` class."""

    lat: Sequence[float]
    lon: Sequence[float]
    highway: str
    name: str | None = None
    is_walkable: bool = True
    is_tunnel: bool = False
    way: int | None = None


class Period(_Model):
    """The time from `start` to `end`. A missing bound is unlimited."""

    start: AwareDatetime | None = None
    end: AwareDatetime | None = None

    def is_active(self, time_s: FloatArray) -> BoolArray:
        """Return whether each of the Unix times `time_s` is between `start` and `end`."""
        start_s = self.start.timestamp() if self.start else -np.inf
        end_s = self.end.timestamp() if self.end else np.inf
        return (time_s >= start_s) & (time_s < end_s)


class DailyPeriod(_Model):
    """The time from `from_hour` to `to_hour` of each local day, which may span midnight."""

    from_hour: Annotated[float, Field(ge=0, le=24)] = 0
    to_hour: Annotated[float, Field(ge=0, le=24)] = 24

    def is_daily_period(self, hour: FloatArray) -> BoolArray:
        """Return whether each local `hour` is between `from_hour` and `to_hour`."""
        return (hour - self.from_hour) % 24 < ((self.to_hour - self.from_hour) % 24 or 24)


class RoadClosure(Period, Position):
    """Closes the roads within `radius_m` to vehicles: all of them, or only the named `street`."""

    radius_m: Annotated[float, Field(gt=0)] = DEFAULT_CLOSURE_RADIUS_M
    street: str | None = None


class NoiseSource(Period, DailyPeriod, Position):
    """A point source with `level_db` at 10 m.

    It is active from `from_hour` to `to_hour` of each local day, between `start` and `end`.
    """

    level_db: Level
    size_m: Annotated[float, Field(gt=0, le=1000)] = 3


class ConcertOptions(_Model):
    """`attendance_share` is of the people who are not at work. `level_db` is within the crowd."""

    name: Annotated[str, Field(min_length=1)] = "Concert"
    attendance_share: Share = 0.25
    level_db: Level = 95


class Concert(ConcertOptions, Position):
    """An open-air event, which is a venue and a noise source from `start` to `end`."""

    start: AwareDatetime
    end: AwareDatetime


class Outage(Period):
    """A `share` of the phones has no network, and sends its backlog at the end."""

    share: Share = 1


class PhoneType(_Model):
    """A `share` of the fleet, which sends its position and its `sensors` every `interval_s`."""

    model_config = ConfigDict(extra="forbid")

    name: str = ""
    share: Annotated[float, Field(gt=0, le=1)] = 1
    interval_s: Interval = SAMPLE_INTERVAL_S
    sensors: tuple[Sensor, ...] = get_args(Sensor)


class MeterOptions(_Model):
    """A meter sends as the device `name`, every `interval_s`."""

    name: str
    interval_s: Interval = 60

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not is_valid_device_name(name) or name.startswith(PHONE_NAME_PREFIX):
            raise ValueError(f"must be a device name that does not start with {PHONE_NAME_PREFIX}")
        return name


class Meter(MeterOptions, Position):
    """A fixed outdoor reference meter."""


class Building(DailyPeriod):
    """A site with indoor positioning. Visitors arrive from `from_hour` to `to_hour`."""

    model_config = ConfigDict(extra="forbid")

    site: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]
    # These two limits keep the longest visit under an hour.
    floors: Annotated[int, Field(ge=1, le=8)] = 1
    rooms_per_side: Annotated[int, Field(ge=1, le=20)] = 5
    visitors_per_hour: Annotated[float, Field(gt=0, le=5000)] = 60
    interval_s: Annotated[int, Field(ge=1, le=60)] = 2
    error_m: Annotated[float, Field(ge=0, le=50)] = 2  # the standard deviation on each axis


@dataclass(frozen=True)
class CityPlan:
    """The layout of a city. Omitted parts are generated to suit the number of phones."""

    centre: tuple[float, float] | None = None  # lat, lon
    radius_m: float | None = None
    area: shapely.Geometry | None = None  # in lon, lat; it replaces the centre and radius
    venues: Sequence[Venue] = ()  # they replace the generated venues
    sources: Sequence[NoiseSource] = ()  # they add to the traffic and the venues' crowds
    timezone: str = ""  # an IANA name; if empty, that of the city's location
    design_phone_count: int | None = None  # the phone count that sizes the city, if not the fleet's
    household_size: tuple[int, int] = (1, 1)  # the minimum and maximum number of phones in a home
    shift_worker_share: float = 0  # of the people with a job: early, late or night shifts
    streets: Sequence[Street] = ()  # they replace the generated network
    mapped_venues: Sequence[Venue] = ()  # unless there are `venues`, the city draws from these
    closures: Sequence[RoadClosure] = ()
    concerts: Sequence[Concert] = ()
    outages: Sequence[Outage] = ()
    phone_types: Sequence[PhoneType] = ()  # they replace the default mix of sensors
    meters: Sequence[Meter] = ()
    buildings: Sequence[Building] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.household_size[0] <= self.household_size[1]:
            raise HubbubError(
                f"household_size must be a minimum of at least 1 and a maximum, "
                f"but it is {self.household_size}"
            )
        if not 0 <= self.shift_worker_share <= 1:
            raise HubbubError(
                f"shift_worker_share must be from 0 to 1, but it is {self.shift_worker_share}"
            )
        if not self.timezone:
            lat, lon = self._get_reference_position()
            object.__setattr__(self, "timezone", get_tz(lon, lat) or "UTC")

    def _get_reference_position(self) -> tuple[float, float]:
        """Return the latitude and longitude of a point in the city."""
        if self.area is not None:
            point = self.area.representative_point()
            return point.y, point.x
        if self.centre:
            return self.centre
        if self.venues:
            return self.venues[0].lat, self.venues[0].lon
        if self.streets:
            street = self.streets[len(self.streets) // 2]
            return street.lat[0], street.lon[0]
        return DEFAULT_CENTER


def read_area(path: Path) -> shapely.Geometry:
    """Return the union of all polygons in the GeoJSON file `path`.

    Raises:
        HubbubError: The file is not GeoJSON, has no polygon or has coordinates out of range.
    """
    try:
        parts = shapely.get_parts(shapely.from_geojson(path.read_text(encoding="utf-8-sig")))
    except (shapely.errors.GEOSException, UnicodeDecodeError) as error:
        raise HubbubError(f"{path} is not GeoJSON: {error}") from None
    parts = shapely.make_valid(shapely.force_2d(parts), method="structure", keep_collapsed=False)
    area = shapely.union_all(parts[shapely.area(parts) > 0])
    if area.is_empty:
        raise HubbubError(f"{path} contains no polygon")
    if not shapely.box(-180, -MAX_LATITUDE, 180, MAX_LATITUDE).covers(area):
        raise HubbubError(
            f"{path} must be in degrees of longitude and latitude, "
            f"within {MAX_LATITUDE}° of the equator"
        )
    return area
