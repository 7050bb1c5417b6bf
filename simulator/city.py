"""The city's layout.

The area is divided into plots on a jittered grid, so that no two places coincide. Venues get plots
near the center, and households get the rest. Place indices list venues, then each phone's home.
"""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from edge_agent.errors import HubbubError
from simulator.geometry import FloatArray, IntArray, LocalProjection, PointArray, to_coordinates
from simulator.plan import DEFAULT_CENTER, MAX_LATITUDE, CityPlan, Position, Venue
from simulator.streets.grid import GridNetwork
from simulator.streets.network import StreetNetwork, project_streets
from simulator.venue_types import (
    CONCERT,
    HOME,
    HOME_DB,
    OFFICE,
    VENUE_TYPE_NAMES,
    VENUE_TYPES,
    get_venue_type_index,
)
lazy from simulator.streets.graph import GraphNetwork

MAX_PHONES = 200_000
MIN_RADIUS_M, MAX_RADIUS_M = 50, 100_000
PLOTS_PER_PLACE = 2.5
MAX_GRID_NODES = 10_000_000


class City:
    """The streets, the venues, and each place's `position`, `kind`, `level_db` and so on."""

    def __init__(self, plan: CityPlan, phone_count: int, seed: int) -> None:
        if not 1 <= phone_count <= MAX_PHONES:
            raise HubbubError(f"a simulation has from 1 to {MAX_PHONES:,} phones")
        design_phone_count = plan.design_phone_count or phone_count
        rng, street_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 7])
        self.projection, self.outline = _build_boundary(plan, design_phone_count)
        self.streets: StreetNetwork
        if plan.streets:
            lines = project_streets(plan.streets, self.projection, street_rng)
            self.streets = GraphNetwork(lines, self.outline, self.projection, plan.closures)
        else:
            self.streets = GridNetwork(self.outline, street_rng)

        venues = plan.venues or self._select_mapped_venues(plan, design_phone_count, street_rng)
        planned_positions = self._project_positions(venues)
        kinds = [_resolve_venue_type(venue, row) for row, venue in enumerate(venues)]
        for type_index, kind in enumerate(VENUE_TYPES):
            if type_index not in kinds and (not plan.venues or type_index == OFFICE):
                kinds += [type_index] * kind.count_venues(design_phone_count)
        self.category = [rng.choice(VENUE_TYPES[kind].categories).item() for kind in kinds]
        self.name = [f"{category} {row + 1}" for row, category in enumerate(self.category)]
        for row, venue in enumerate(venues):
            self.category[row] = venue.category or self.category[row]
            self.name[row] = venue.name or f"{self.category[row]} {row + 1}"
        self.venue_count = len(kinds)
        self.popularity = rng.lognormal(0, 0.3, self.venue_count)
        venue_offsets_db = rng.normal(0, 1.5, self.venue_count)

        generated_count = self.venue_count - len(planned_positions)
        plots = self._select_plots(self.venue_count + design_phone_count, planned_positions, rng)
        if len(plots) <= generated_count:
            raise HubbubError(
                "the area is too small, too narrow or too far from the streets "
                "for the city's venues and homes"
            )
        plots = plots[np.argsort(np.abs(plots) * rng.lognormal(0, 1.5, len(plots)))]
        venue_plots = rng.permutation(plots[:generated_count])
        home_plots = rng.permutation(plots[generated_count:])
        household_sizes = rng.integers(*plan.household_size, phone_count, endpoint=True)
        self.household: IntArray = household_sizes.cumsum().searchsorted(
            np.arange(phone_count), "right"
        )
        homes = home_plots[self.household % len(home_plots)]

        # Concerts are the last venues, so that they do not change the rest of the layout.
        self.concerts = dict(enumerate(plan.concerts, self.venue_count))
        stages = self._project_positions(plan.concerts)
        self.position: PointArray = np.concatenate([planned_positions, venue_plots, stages, homes])
        self.kind: IntArray = np.array(kinds + [CONCERT] * len(stages) + [HOME] * phone_count)
        indoor_shares = [*(venue_type.indoor_share for venue_type in VENUE_TYPES), 1.0, 0.0]
        levels_db = [*(venue_type.level_db for venue_type in VENUE_TYPES), HOME_DB, np.nan]
        self.indoor_share: FloatArray = np.array(indoor_shares)[self.kind]
        self.level_db: FloatArray = np.array(levels_db)[self.kind]
        self.level_db[: self.venue_count] += venue_offsets_db
        for venue_index, concert in self.concerts.items():
            self.level_db[venue_index] = concert.level_db
            self.category.append("Concert")
            self.name.append(concert.name)
        self.venue_count += len(stages)

        if plan.closures and not plan.streets:  # the grid's closed forms cannot express a closure
            lines = self.streets.get_lines()
            self.streets = GraphNetwork(lines, self.outline, self.projection, plan.closures)
        self.router = self.streets.build_router(self.position, self.venue_count)

    def choose_venues(
        self, kind: int, origins: PointArray, candidate_count: int, rng: np.random.Generator
    ) -> IntArray:
        """For each origin, return the nearest of `candidate_count` venues drawn by popularity.

        The result is -1 if the city has no venue of `kind`.
        """
        venues = np.flatnonzero(self.kind == kind)
        if not len(venues):
            return np.full(len(origins), -1)
        popularity = self.popularity[venues]
        candidates = rng.choice(
            venues, (len(origins), candidate_count), p=popularity / popularity.sum()
        )
        nearest = np.abs(self.position[candidates] - origins[:, None]).argmin(axis=1)
        return np.asarray(candidates[np.arange(len(origins)), nearest])

    def _project_positions(self, items: Sequence[Position]) -> PointArray:
        return self.projection.to_points([item.lat for item in items], [item.lon for item in items])

    def _select_mapped_venues(
        self, plan: CityPlan, design_phone_count: int, rng: np.random.Generator
    ) -> list[Venue]:
        """Draw as many mapped venues of each kind as would be generated, so that crowds form."""
        positions = self._project_positions(plan.mapped_venues)
        is_inside = shapely.contains_xy(self.outline, positions.real, positions.imag)
        kinds = np.array([_resolve_venue_type(venue, 0) for venue in plan.mapped_venues])
        return [
            plan.mapped_venues[row]
            for type_index, venue_type in enumerate(VENUE_TYPES)
            for row in rng.permutation(np.flatnonzero(is_inside & (kinds == type_index)))[
                : venue_type.count_venues(design_phone_count)
            ]
        ]

    def _select_plots(
        self, place_count: int, occupied: PointArray, rng: np.random.Generator
    ) -> PointArray:
        """Return plots beside the streets. A finer grid compensates for land without streets."""
        candidates = _generate_plots(self.outline, place_count, occupied, rng)
        plots = self.streets.select_plots(candidates)
        if len(plots) < len(candidates):
            place_count = place_count * len(candidates) // max(len(plots), 1)
            plots = self.streets.select_plots(
                _generate_plots(self.outline, place_count, occupied, rng)
            )
        return plots


def _resolve_venue_type(venue: Venue, row: int) -> int:
    if venue.kind:
        return VENUE_TYPE_NAMES.index(venue.kind)
    return get_venue_type_index(venue.category) if venue.category else row % OFFICE


def _build_boundary(
    plan: CityPlan, design_phone_count: int
) -> tuple[LocalProjection, shapely.Geometry]:
    """Return the projection and the city's projected outline."""
    if plan.area is not None:
        projection = LocalProjection(plan.area.centroid.y, plan.area.centroid.x)
        outline = shapely.transform(
            plan.area,
            lambda coordinates: to_coordinates(projection.to_points(*coordinates.T[::-1])),
        )
        radius_m = shapely.minimum_bounding_radius(outline)
    else:
        projection = LocalProjection(*plan.centre or _find_default_center(plan))
        radius_m = max(700, 75 * math.sqrt(design_phone_count))
        if plan.venues and not plan.centre:
            lat, lon = [venue.lat for venue in plan.venues], [venue.lon for venue in plan.venues]
            first_projection = LocalProjection(lat[0], lon[0])
            center = first_projection.to_degrees(
                first_projection.to_points(lat, lon).mean(keepdims=True)
            )
            projection = LocalProjection(center[0].item(), center[1].item())
            radius_m = max(radius_m, np.abs(projection.to_points(lat, lon)).max())
        radius_m = plan.radius_m or radius_m
        outline = shapely.Point(0, 0).buffer(min(radius_m, MAX_RADIUS_M))
    if not (abs(projection.lat) <= MAX_LATITUDE and abs(projection.lon) <= 180):
        raise HubbubError(f"the centre must be LAT,LON within {MAX_LATITUDE}° of the equator")
    if not MIN_RADIUS_M <= radius_m <= MAX_RADIUS_M:
        raise HubbubError(
            f"a city's radius must be from {MIN_RADIUS_M} m to {MAX_RADIUS_M // 1000} km, "
            f"but it is {radius_m:,.0f} m"
        )
    return projection, outline


def _find_default_center(plan: CityPlan) -> tuple[float, float]:
    """Return the start of the street that is nearest to the median of all the streets' starts."""
    if not plan.streets:
        return DEFAULT_CENTER
    starts = np.array([(street.lat[0], street.lon[0]) for street in plan.streets])
    lat, lon = starts[np.abs(starts - np.median(starts, axis=0)).sum(axis=1).argmin()].tolist()
    return lat, lon


def _generate_plots(
    outline: shapely.Geometry, place_count: int, occupied: PointArray, rng: np.random.Generator
) -> PointArray:
    west, south, east, north = outline.bounds
    spacing_m = max(
        math.sqrt(outline.area / (PLOTS_PER_PLACE * place_count)),
        math.sqrt((east - west) * (north - south) / MAX_GRID_NODES),
    )
    columns = np.arange(west // spacing_m, east // spacing_m + 1)
    rows = np.arange(south // spacing_m, north // spacing_m + 1)
    nodes = (columns + 1j * rows[:, None]).ravel()
    nodes = nodes[~np.isin(nodes, (occupied / spacing_m).round())]
    plots = (nodes + rng.uniform(-0.12, 0.12, 2 * len(nodes)).view(np.complex128)) * spacing_m
    return np.asarray(plots[shapely.contains_xy(outline, plots.real, plots.imag)])
