"""Maps the column headers of a table to sample fields."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from edge_agent.errors import HubbubError
from stream_processor.formats import header_patterns
from stream_processor.formats.dialects import detect_dialect
from stream_processor.formats.units import POSITION_FIELDS, get_base_field

# Normalized headers for each field. If a table has several of them, the first listed is used.
_SYNONYMS = {
    "device": "device deviceid devicename phone phoneid user userid uid username participant"
    " participantid subject subjectid person personid tracker trackerid imei"
    " volunteer volunteerid sensorid meterid stationid individuallocalidentifier",
    "id": "id",  # a row id or a device id, depending on its values
    "time": "time timestamp datetime utctimestamp timestamputc utctime timeutc datetimeutc utc"
    " isotime unixtime unixtimestamp epoch timestampms timems epochms tst ts trackedat fixtime"
    " lequtc localtime timeofday clocktime timeepoch timeiso8601 utcdatetime localdatetime"
    " dateandtime datatime zeitstempel uhrzeit zeit horodatage heure hora",
    "date": "date datum fecha",
    "timezone": "timezone tz tzid zoneid utcoffset gmtoffset",
    "lat": "lat latitude latdeg latitudedeg gpslat gpslatitude latitudens breite",
    "lon": "lon longitude lng long londeg longitudedeg gpslon gpslng gpslongitude longitudeew"
    " länge laenge",
    "lat_e7": "late7 latitudee7",
    "lon_e7": "lone7 lnge7 longe7 longitudee7",
    "lat_e6": "late6 latitudee6",
    "lon_e6": "lone6 lnge6 longe6 longitudee6",
    "lat_semicircles": "latsemicircles latitudesemicircles",
    "lon_semicircles": "lonsemicircles longsemicircles longitudesemicircles",
    "north_south": "ns latdir latref lathemisphere latitudedirection latituderef",
    "east_west": "ew londir lonref lonhemisphere longitudedirection longituderef",
    "position": "geometry geom thegeom wkt wkb wkbgeometry",
    "lat_lon": "latlon latlng latlong latitudelongitude",
    "lon_lat": "lonlat lnglat longlat longitudelatitude",
    "accuracy_m": "accuracym accuracy acc accuracymeters accuracymetres horizontalaccuracy"
    " horizontalaccuracym hacc gpsaccuracy accuracyinmeters genauigkeit précision",
    "accuracy_ft": "accuracyft accuracyfeet horizontalaccuracyft",
    "noise_db": "noisedb noise noisedba noiselevel laeq laeqdb leq leqmean leveldb leveldba"
    " soundlevel sound"
    " dba db decibels spl",
    "light_lux": "lightlux light lux illuminance",
    "speed_mps": "speedmps speed speedms velocity spd",
    "speed_kmh": "speedkmh speedkph velocitykmh",
    "speed_knots": "speedknots speedkn speedkt speedkts",
    "speed_mph": "speedmph",
    "charging": "charging ischarging batterycharging",
    "activity": "activity",
    "mode": "mode travelmode transportmode",
    "indoor": "indoor indoors isindoor",
    "label": "label venuecategory venuecategoryname poicatname",
    "x_m": "xm x",
    "y_m": "ym y",
    "floor": "floor level storey",
}
FIELDS = tuple(field for field in _SYNONYMS if field != "id")
INDOOR_FIELDS = ("x_m", "y_m", "floor")
_NON_MEASUREMENT_FIELDS = {
    "device",
    "time",
    "date",
    "timezone",
    "north_south",
    "east_west",
    *INDOOR_FIELDS,
}
MEASUREMENT_FIELDS = tuple(field for field in FIELDS if field not in _NON_MEASUREMENT_FIELDS)
_FIELD_AND_RANK_BY_SYNONYM = {
    name: (field, rank)
    for field, names in _SYNONYMS.items()
    for rank, name in enumerate(names.split())
}
# The headers of these fields may have qualifiers, as in `gps_speed` or `location.lat`.
_QUALIFIED_FIELDS = ("time", "lat", "lon", "accuracy_m", "speed_mps", "light_lux", *POSITION_FIELDS)
_PUNCTUATION_PATTERN = re.compile(r"[\W_]")
# Units that need no conversion. Any other unit stays in the name, so feet are not read as meters.
_DEFAULT_UNIT_PATTERN = re.compile(
    r"[(\[](°|deg|degrees|m|s|ms|m/s|db|dba|db\(a\)|lux|lx|utc|local|[-ymdhs:./ ]{5,})[)\]]"
)
_UTC_OFFSET_PATTERN = re.compile(r"(?i)(?:utc|gmt) ?(?:([-+])(\d\d?)(?::?(\d\d))?)?")


def normalize_header(header: str) -> str:
    """Return `header` in lower case without spaces, punctuation or a default unit."""
    name = _PUNCTUATION_PATTERN.sub("", header.casefold())
    if name in _FIELD_AND_RANK_BY_SYNONYM:
        return name
    return _PUNCTUATION_PATTERN.sub("", _DEFAULT_UNIT_PATTERN.sub("", header.casefold()))


def parse_utc_offset_ms(header: str) -> int | None:
    """Return the offset that a header such as `Time (UTC)` or `Time, GMT+01:00` states, or None."""
    match = _UTC_OFFSET_PATTERN.search(header)
    if match is None:
        return None
    sign, hours, minutes = match.groups("0")
    return (int(hours) * 60 + int(minutes)) * (-60_000 if sign == "-" else 60_000)


@lru_cache(maxsize=4096)
def _look_up_header(header: str) -> tuple[str, int] | None:
    """Return the field that `header` names and its rank, of which the lowest is preferred."""
    if match := _FIELD_AND_RANK_BY_SYNONYM.get(normalize_header(header)):
        return match
    plain_header = _DEFAULT_UNIT_PATTERN.sub("", _UTC_OFFSET_PATTERN.sub("", header))
    match = _FIELD_AND_RANK_BY_SYNONYM.get(header_patterns.remove_qualifiers(plain_header))
    if match and get_base_field(match[0]) in _QUALIFIED_FIELDS:
        return match[0], match[1] + len(_FIELD_AND_RANK_BY_SYNONYM)
    return None


@lru_cache(maxsize=4096)
def _is_known_header(header: str) -> bool:
    return bool(
        _look_up_header(header)
        or header_patterns.resembles_position(header)
        or header_patterns.rank_level(header) is not None
    )


def count_known_headers(headers: Sequence[str], columns: Mapping[str, str]) -> int:
    """Count the distinct `headers` that name a field or are values of `columns`."""
    selected_names = set(map(normalize_header, columns.values())) - {""}
    return sum(
        _is_known_header(header) or (bool(columns) and normalize_header(header) in selected_names)
        for header in set(headers)
        if any(map(str.isalpha, header)) or columns
    )


def match_headers(headers: Collection[str], columns: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each field that is present in `headers`.

    `columns` maps a field to its header and overrides the synonyms. An empty header ignores a
    field. A quantity in another unit has its own field, such as `speed_kmh` or `lat_e7`.
    """
    return _match_headers_cached(tuple(headers), tuple(columns.items()))


@lru_cache(maxsize=256)
def _match_headers_cached(
    headers: tuple[str, ...], columns: tuple[tuple[str, str], ...]
) -> dict[str, int]:
    names = [normalize_header(header) for header in headers]
    indexes = _match_selected_columns(headers, names, columns)
    ignored_fields = {get_base_field(field) for field, header in columns if not header}

    def is_vacant(field: str) -> bool:
        return get_base_field(field) not in ignored_fields.union(map(get_base_field, indexes))

    def add_match(field: str, candidates: list[int]) -> None:
        if len(candidates) == 1 and is_vacant(field) and candidates[0] not in indexes.values():
            indexes[field] = candidates[0]

    inner_names = [normalize_header(header.rpartition(".")[2]) for header in headers]
    for name, field in detect_dialect(inner_names).fields.items():
        add_match(field, [inner_names.index(name)] if name in inner_names else [])
    level_ranks = list(map(header_patterns.rank_level, headers))
    if "noisedb" not in names:
        add_match("noise_db", _find_indexes(level_ranks, 0))
    matches = [(match, index) for index, match in enumerate(map(_look_up_header, headers)) if match]
    for (field, _), index in sorted(matches, key=lambda item: _get_precedence(*item[0])):
        add_match(field, [index])
    if usable_ranks := {rank for rank in level_ranks if rank is not None}:
        add_match("noise_db", _find_indexes(level_ranks, min(usable_ranks)))
    coordinates = {
        axis: [
            index
            for index, header in enumerate(headers)
            if header_patterns.is_coordinate(header, axis)
        ]
        for axis in ("lat", "lon")
    }
    if all(len(candidates) == 1 or not is_vacant(axis) for axis, candidates in coordinates.items()):
        for axis, candidates in coordinates.items():
            add_match(axis, candidates)
    _match_date_and_time(indexes, names)
    if not is_vacant("device"):
        indexes.pop("id", None)
    selected_fields = {field for field, _ in columns}
    if not is_vacant("lat") and not is_vacant("lon"):
        for field in set(POSITION_FIELDS) - selected_fields:
            indexes.pop(field, None)
    return indexes


def _match_selected_columns(
    headers: tuple[str, ...], names: list[str], columns: tuple[tuple[str, str], ...]
) -> dict[str, int]:
    indexes = {}
    for field, header in columns:
        if header in headers and header:
            index = headers.index(header)
        elif normalize_header(header) in names and normalize_header(header):
            index = names.index(normalize_header(header))
        else:
            continue
        # A unit in the header applies to a selected column too.
        header_field, _ = _look_up_header(header) or (field, 0)
        indexes[header_field if get_base_field(header_field) == field else field] = index
    return indexes


def _get_precedence(field: str, rank: int) -> tuple[bool, int]:
    return get_base_field(field) != field, rank


def _find_indexes(values: Sequence[int | None], target: int) -> list[int]:
    return [index for index, value in enumerate(values) if value == target]


def _match_date_and_time(indexes: dict[str, int], names: list[str]) -> None:
    """Add the date column that belongs to the time column, such as `UTC date` for `UTC time`."""
    if "time" not in indexes and "noise_db" in indexes:
        # A meter's row is an interval. A row with a position and a start is a stay or a trip.
        for name in ("starttime", "timestart", "startdatetime", "startdate", "start"):
            if name in names:
                indexes.setdefault("time", names.index(name))
    if "time" in indexes:
        time_name = names[indexes["time"]]
        if "time" in time_name and (date_name := time_name.replace("time", "date")) in names:
            indexes.setdefault("date", names.index(date_name))
    elif "date" in indexes:
        indexes["time"] = indexes.pop("date")


def is_metadata(header: str, columns: Mapping[str, str]) -> bool:
    """Return whether `header` names a device, an id, a time or a field that `columns` ignores."""
    fields = match_headers([header], columns).keys() | match_headers([header], {}).keys()
    return any(
        field in ("device", "id", "time", "date") or columns.get(field) == "" for field in fields
    )


def require_fields(
    fields: Collection[str], required_fields: Sequence[str], headers: Sequence[str]
) -> None:
    """Raise `HubbubError`, listing `headers`, unless `fields` contains all `required_fields`."""
    for field in required_fields:
        if field not in fields:
            raise HubbubError(
                f"no column for {field} among {format_headers(headers)};"
                f" name it with --column {field}=HEADER"
            )


def format_headers(headers: Sequence[str]) -> str:
    """Return the printable `headers` as a list of bounded length for a message."""
    return ", ".join(header[:30] for header in headers[:20] if header.isprintable() and header)
