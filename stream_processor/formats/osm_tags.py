"""Interprets OpenStreetMap's tags, and the codes of Geofabrik's shapefiles, as typed columns."""

import re
from collections.abc import Mapping
from typing import Any

type Tags = Mapping[str, str]

VENUE_KEYS = ("amenity", "shop", "tourism", "leisure", "office", "healthcare", "craft")
FEATURE_KEYS = ("highway", "railway", "building", *VENUE_KEYS)

TRACK_RAILWAYS = {"rail", "light_rail", "subway", "tram", "narrow_gauge", "monorail", "funicular"}
STATION_RAILWAYS = {"station", "halt"}
NON_STREET_HIGHWAYS = {
    *("abandoned", "construction", "disused", "no", "planned", "proposed", "razed"),
    *("bus_stop", "corridor", "elevator", "platform", "raceway", "rest_area", "services"),
}
MOTOR_ONLY_HIGHWAYS = {"motorway", "motorway_link", "trunk", "trunk_link", "busway", "bus_guideway"}
# Street furniture and signs can have names, but nobody stays at them.
NON_VENUE_CATEGORIES = {
    *("artwork", "atm", "bench", "bicycle_parking", "bicycle_rental", "car_sharing"),
    *("charging_station", "clock", "drinking_water", "fountain", "information", "no"),
    *("parking_entrance", "post_box", "recycling", "taxi", "telephone", "vacant"),
    *("vending_machine", "waste_basket"),
}
KMH_PER_MPH = 1.609344

_FALSE_VALUES = {"no", "false", "0", "f"}


def parse_street(tags: Tags) -> dict[str, Any] | None:
    """Return the tag columns of `STREET_SCHEMA`, or None if `tags` describe no usable street."""
    highway = re.sub(r"_grade\d$", "", tags.get("highway", "no"))
    if highway in NON_STREET_HIGHWAYS:
        return None
    lanes = re.match(r"[1-9]\d?\b", tags.get("lanes", ""))
    return {
        "name": tags.get("name"),
        "highway": highway,
        "lanes": int(lanes[0]) if lanes else None,
        "maxspeed_kmh": _parse_speed_kmh(tags.get("maxspeed", "")),
        # Geofabrik writes F (forward), T (backward) and B (both directions).
        "is_oneway": tags.get("oneway", "").lower() in ("yes", "true", "1", "-1", "f", "t")
        or tags.get("junction") == "roundabout",
        "is_tunnel": _is_tunnel(tags),
        "is_bridge": _is_set(tags, "bridge"),
        "is_walkable": _is_walkable(highway, tags),
    }


def parse_railway(tags: Tags) -> dict[str, Any] | None:
    """Return the tag columns of `RAILWAY_SCHEMA`, or None if `tags` describe no track in use."""
    if tags.get("railway") not in TRACK_RAILWAYS:
        return None
    return {"name": tags.get("name"), "railway": tags["railway"], "is_tunnel": _is_tunnel(tags)}


def parse_building(tags: Tags) -> dict[str, Any] | None:
    """Return the tag columns of `BUILDING_SCHEMA`, or None if `tags` describe no building."""
    if not _is_set(tags, "building"):
        return None
    return {"name": tags.get("name"), "building": tags["building"]}


def parse_venue(tags: Tags) -> dict[str, Any] | None:
    """Return the tag columns of `VENUE_SCHEMA`, or None if `tags` describe no named venue."""
    if "name" not in tags:
        return None
    if tags.get("railway") in STATION_RAILWAYS:
        return {"name": tags["name"], "key": "railway", "category": tags["railway"]}
    for key in VENUE_KEYS:
        if tags.get(key, "no") not in NON_VENUE_CATEGORIES:
            return {"name": tags["name"], "key": key, "category": tags[key]}
    return None


def _is_set(tags: Tags, key: str) -> bool:
    return tags.get(key, "no").lower() not in _FALSE_VALUES


def _is_tunnel(tags: Tags) -> bool:
    return _is_set(tags, "tunnel") and tags["tunnel"] != "building_passage"


def _is_walkable(highway: str, tags: Tags) -> bool:
    if access := tags.get("foot"):
        return access not in ("no", "private")
    if tags.get("sidewalk") in ("both", "left", "right", "yes"):
        return True
    return highway not in MOTOR_ONLY_HIGHWAYS and tags.get("access") not in ("no", "private")


def _parse_speed_kmh(text: str) -> float | None:
    match = re.match(r"([1-9]\d{0,2}(?:\.\d+)?)\b\s*(mph)?", text)
    return float(match[1]) * (KMH_PER_MPH if match[2] else 1) if match else None
