"""Scenario files: TOML that scripts a situation, with times and positions relative to the city.

`read_scenario` validates a file, and `Scenario.build_plan` turns it into a `CityPlan`.
"""

import difflib
import math
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from edge_agent.errors import HubbubError
from simulator import plan
from simulator.city import MAX_PHONES, MAX_RADIUS_M, MIN_RADIUS_M, City
from simulator.venue_types import PLACE_KIND_NAMES

SHIPPED_DIRECTORY = Path(__file__).with_name("scenarios")
MAX_DAYS = 3660

LocalTime = time  # for the field named `time`, which hides the class
Offset = Annotated[float, Field(ge=-MAX_RADIUS_M, le=MAX_RADIUS_M)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _Located(_Table):
    """A position: an offset from `lat` and `lon`, from a `venue`, or else from the center."""

    lat: plan.Latitude | None = None
    lon: plan.Longitude | None = None
    venue: str | None = None  # a name, or a kind for its most popular venue
    east_m: Offset = 0
    north_m: Offset = 0

    @model_validator(mode="after")
    def _check_anchor(self) -> Self:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("lat and lon must be given together")
        if self.lat is not None and self.venue is not None:
            raise ValueError("give either venue, or lat and lon")
        return self

    def resolve_position(self, city: City, key: str) -> dict[str, Any]:
        """Return `lat` and `lon` in `city`. Errors name this table as `key`."""
        anchor = np.array(0j)
        if self.lat is not None and self.lon is not None:
            anchor = city.projection.to_points(self.lat, self.lon)
        elif self.venue is not None:
            matches = [
                index
                for index, name in enumerate(city.name)
                if self.venue.casefold() in (name.casefold(), PLACE_KIND_NAMES[city.kind[index]])
            ]
            if not matches:
                raise HubbubError(f"{key}.venue: no venue has the name or kind {self.venue!r}")
            anchor = city.position[max(matches, key=lambda index: city.popularity[index])]
        position = np.asarray(anchor + complex(self.east_m, self.north_m))
        lat, lon = map(float, city.projection.to_degrees(position))
        if abs(position) > 2 * MAX_RADIUS_M or abs(lat) > plan.MAX_LATITUDE:
            raise HubbubError(f"{key}: lat {lat:g}, lon {lon:g} is far outside the city")
        return {"lat": lat, "lon": lon}


class _Timed(_Table):
    """A period of `hours` from the local `time` of `day`, where day 1 is the start's date."""

    day: Annotated[int, Field(ge=1, le=MAX_DAYS)] = 1
    time: LocalTime
    hours: Annotated[float, Field(gt=0, le=24 * MAX_DAYS)]

    @field_validator("time", mode="before")
    @classmethod
    def _reject_number(cls, value: object) -> object:
        if isinstance(value, int | float):  # pydantic would read seconds after midnight
            raise ValueError("must be a local time such as 19:30")
        return value

    def resolve_period(self, start: datetime) -> dict[str, Any]:
        """Return `start` and `end` in a simulation that begins at the local time `start`."""
        day = start.date() + timedelta(days=self.day - 1)
        first = datetime.combine(day, self.time, self.time.tzinfo or start.tzinfo).astimezone(UTC)
        return {"start": first, "end": first + timedelta(hours=self.hours)}


class _City(_Table):
    centre: tuple[plan.Latitude, plan.Longitude] | None = None
    radius_m: Annotated[float, Field(ge=MIN_RADIUS_M, le=MAX_RADIUS_M)] | None = None


class _People(_Table):
    household_size: tuple[plan.HouseholdSize, plan.HouseholdSize] = (1, 1)
    shift_worker_share: plan.Share = 0

    @field_validator("household_size")
    @classmethod
    def _check_order(cls, sizes: tuple[int, int]) -> tuple[int, int]:
        if sizes[0] > sizes[1]:
            raise ValueError("must be [minimum, maximum]")
        return sizes


class _Concert(_Located, _Timed, plan.ConcertOptions):
    hours: Annotated[float, Field(ge=0.5, le=20)]


class _Roadworks(_Located, _Timed):
    level_db: plan.Level = 85
    days: Annotated[int, Field(ge=1, le=60)] = 1  # on which the period repeats


class _Closure(_Located, _Timed):
    street: str | None = None
    radius_m: Annotated[float, Field(gt=0)] | None = None


class _Outage(_Timed):
    share: plan.Share = 1


class _Meter(_Located, plan.MeterOptions):
    pass


class Scenario(_Table):
    """The content of a scenario file. docs/scenarios.md describes each key."""

    description: str = ""
    phones: Annotated[int, Field(ge=1, le=MAX_PHONES)] = 300
    days: Annotated[float, Field(gt=0, le=MAX_DAYS)] = 1
    seed: Annotated[int, Field(ge=0)] = 0
    start: Annotated[date, Field(strict=True)] | None = None
    city: _City = _City()
    people: _People = _People()
    phone_types: list[plan.PhoneType] = []
    concerts: list[_Concert] = []
    roadworks: list[_Roadworks] = []
    closures: list[_Closure] = []
    outages: list[_Outage] = []
    meters: list[_Meter] = []
    buildings: list[plan.Building] = []

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        for key, table in self._iterate_timed_tables():
            if table.day > math.ceil(self.days):
                raise ValueError(
                    f"{key}.day: {table.day} is after the end, with days = {self.days:g}"
                )
        for key, names in (
            ("meters[{}].name", [meter.name for meter in self.meters]),
            ("buildings[{}].site", [building.site for building in self.buildings]),
        ):
            for index, name in enumerate(names):
                if name in names[:index]:
                    raise ValueError(f"{key.format(index)}: {name!r} is used twice")
        if self.phone_types and not math.isclose(
            total := sum(phone_type.share for phone_type in self.phone_types), 1, abs_tol=0.02
        ):
            raise ValueError(f"phone_types: the values of share must sum to 1, not {total:g}")
        return self

    def get_default_start(self, timezone: str) -> datetime:
        """Return local midnight of `start`, or else of the last date on which all days are past."""
        zone = ZoneInfo(timezone)
        day = self.start or datetime.now(zone).date() - timedelta(days=math.ceil(self.days))
        return datetime.combine(day, time(), zone)

    def find_first_event(self, start: datetime) -> datetime | None:
        """Return when the earliest concert, roadworks, closure or outage begins, if any does."""
        periods = (table.resolve_period(start) for _, table in self._iterate_timed_tables())
        return min((period["start"] for period in periods), default=None)

    def build_plan(self, base: plan.CityPlan, start: datetime) -> plan.CityPlan:
        """Add this scenario to `base`, for a simulation that begins at the local time `start`.

        An area that `base` gives takes precedence over the `city` table.

        Raises:
            HubbubError: A table names a venue that the city lacks, or lies far outside it.
        """
        base = replace(
            base,
            centre=base.centre or self.city.centre,
            radius_m=base.radius_m or self.city.radius_m,
            household_size=self.people.household_size,
            shift_worker_share=self.people.shift_worker_share,
        )
        city = City(base, self.phones, self.seed)

        def resolve_positions[Table: _Located](
            key: str, tables: Sequence[Table]
        ) -> Iterator[tuple[Table, dict[str, Any]]]:
            for index, table in enumerate(tables):
                yield table, table.resolve_position(city, f"{key}[{index}]")

        return replace(
            base,
            phone_types=self.phone_types,
            buildings=self.buildings,
            concerts=[
                plan.Concert(
                    **position,
                    **table.resolve_period(start),
                    **table.model_dump(include=set(plan.ConcertOptions.model_fields)),
                )
                for table, position in resolve_positions("concerts", self.concerts)
            ],
            sources=[
                *base.sources,
                *(
                    plan.NoiseSource(
                        **position,
                        **table.resolve_period(start + timedelta(days=day_index)),
                        level_db=table.level_db,
                    )
                    for table, position in resolve_positions("roadworks", self.roadworks)
                    for day_index in range(table.days)
                ),
            ],
            closures=[
                plan.RoadClosure(
                    **position,
                    **table.resolve_period(start),
                    street=table.street,
                    radius_m=table.radius_m
                    or (MAX_RADIUS_M if table.street else plan.DEFAULT_CLOSURE_RADIUS_M),
                )
                for table, position in resolve_positions("closures", self.closures)
            ],
            outages=[
                plan.Outage(**table.resolve_period(start), share=table.share)
                for table in self.outages
            ],
            meters=[
                plan.Meter(**position, name=table.name, interval_s=table.interval_s)
                for table, position in resolve_positions("meters", self.meters)
            ],
        )

    def _iterate_timed_tables(self) -> Iterator[tuple[str, _Timed]]:
        for key in ("concerts", "roadworks", "closures", "outages"):
            for index, table in enumerate(getattr(self, key)):
                yield f"{key}[{index}]", table


def list_shipped_scenarios() -> list[str]:
    """Return the names that `read_scenario` accepts in place of a path."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.toml"))


def read_scenario(name_or_path: str | Path) -> Scenario:
    """Read the scenario file at a path or, if there is none, the shipped scenario of that name.

    Raises:
        HubbubError: The file is missing or invalid. The message names each invalid key.
    """
    path, names = Path(name_or_path), list_shipped_scenarios()
    if str(name_or_path) in names and not path.is_file():
        path = SHIPPED_DIRECTORY / f"{name_or_path}.toml"
    try:
        return Scenario.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise HubbubError(
            f"cannot read the scenario {name_or_path}: {error.strerror}; "
            f"the shipped scenarios are {', '.join(names)}"
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise HubbubError(f"{name_or_path} is not valid TOML: {error}") from None
    except ValidationError as error:
        problems = (f"{name_or_path}: {_describe_error(detail)}" for detail in error.errors())
        raise HubbubError("\n".join(problems)) from None


def _describe_error(detail: ErrorDetails) -> str:
    location = detail["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        keys = _list_keys(str(location[0]) if len(location) > 1 else None)
        suggestions = difflib.get_close_matches(str(location[-1]), keys, 1)
        message = "unknown key; " + (
            f"did you mean {suggestions[0]}?" if suggestions else f"the keys are {', '.join(keys)}"
        )
    elif detail["type"] == "list_type" and isinstance(detail["input"], dict):
        message = f"write [[{key}]], with double brackets"
    elif detail["type"] == "model_type":
        message = "must be a table"
    return f"{key}: {message}" if key else message


def _list_keys(table_name: str | None) -> list[str]:
    """Return the keys of the table `table_name`, or those of the top level."""
    if table_name is None:
        return list(Scenario.model_fields)
    annotation: Any = Scenario.model_fields[table_name].annotation
    (model,) = getattr(annotation, "__args__", [annotation])
    return list(model.model_fields)
