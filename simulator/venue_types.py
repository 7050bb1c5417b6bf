"""Venue types, with their arrival times, dwell times and noise levels."""

import zlib
from typing import NamedTuple


class VenueType(NamedTuple):
    """The parameters of one `kind` of venue."""

    name: str
    categories: tuple[str, ...]
    phones_per_venue: int
    arrivals_h: tuple[float, float]  # local hours; past 24 is after midnight
    dwell_min: float
    weekday_probability: float  # that a person plans a visit on a given day
    weekend_probability: float
    indoor_share: float
    level_db: float  # indoors, or within the crowd of an open-air venue

    @property
    def is_open_air(self) -> bool:
        return self.indoor_share < 0.5

    def count_venues(self, phone_count: int) -> int:
        """Return the number of venues of this type in a city of `phone_count` phones."""
        return max(1, round(phone_count / self.phones_per_venue))


VENUE_TYPES = (
    VenueType("breakfast", ("Cafe", "Bakery"), 50, (7, 9.5), 27, 0.35, 0.3, 0.9, 66),
    VenueType("market", ("Street market", "Flower market"), 130, (5.5, 11.5), 55, 0.6, 0.65, 0, 69),
    VenueType(
        "lunch", ("Ramen shop", "Canteen", "Pizzeria"), 40, (11.8, 13.3), 38, 0.45, 0.1, 1, 75
    ),
    VenueType("culture", ("Library", "Museum"), 100, (10, 16), 120, 0.3, 0.35, 1, 45),
    VenueType("park", ("Park", "Garden"), 110, (11, 18), 70, 0.65, 0.7, 0, 50),
    VenueType("square", ("Night market", "Beer garden"), 110, (17, 24.5), 85, 0.5, 0.55, 0, 73),
    VenueType("nightlife", ("Bar", "Club"), 60, (20, 23.5), 130, 0.2, 0.35, 1, 84),
    VenueType("office", ("Office",), 16, (8, 9.5), 500, 0, 0, 1, 55),
)
VENUE_TYPE_NAMES = tuple(venue_type.name for venue_type in VENUE_TYPES)
LUNCH, OFFICE = VENUE_TYPE_NAMES.index("lunch"), VENUE_TYPE_NAMES.index("office")
PLACE_KIND_NAMES = (*VENUE_TYPE_NAMES, "home", "concert")
HOME, CONCERT = map(PLACE_KIND_NAMES.index, ("home", "concert"))
HOME_DB = 43.0

# OpenStreetMap's tag values. A venue with any other value attracts no simulated visitors.
KIND_BY_OSM_CATEGORY = {
    category: kind
    for kind, categories in {
        "breakfast": ("cafe", "bakery", "pastry", "coffee"),
        "market": ("marketplace",),
        "lunch": ("restaurant", "fast_food", "food_court", "canteen"),
        "culture": ("library", "museum", "gallery", "arts_centre"),
        "park": ("park", "garden", "playground"),
        "square": ("biergarten", "outdoor_seating"),
        "nightlife": ("bar", "pub", "nightclub"),
        "office": ("office", "bank", "townhall", "coworking_space"),
    }.items()
    for category in categories
}

_TYPE_INDEX_BY_CATEGORY = {
    category.casefold(): index
    for index, venue_type in enumerate(VENUE_TYPES)
    for category in venue_type.categories
}


def get_venue_type_index(category: str) -> int:
    """Return the VENUE_TYPES index of `category`. An unknown one is hashed to a public type."""
    key = category.casefold()
    return _TYPE_INDEX_BY_CATEGORY.get(key, zlib.crc32(key.encode()) % OFFICE)
