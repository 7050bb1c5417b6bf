"""Combines the sensors of a whole stay with its duration, its role, the crowd and buildings.

Stored stays hold only the sensors' confidences. The other evidence changes as data arrives, so it
is added on each read. Each term is in log-odds, with weights that are set by hand. The `paper`
preset uses none of it.
"""

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from stream_processor.analytics.environment.buildings import compute_building_evidence
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.sleep import is_sleep
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import HOUR_MS, to_local_ms
from stream_processor.model.osm import OsmExtract
from stream_processor.model.records import E7, StayArray
from stream_processor.settings import Settings

OPPOSITE_CLASSES = {"indoor": "outdoor", "public": "private"}
# By preset: a class is reported if its confidence exceeds that of its opposite by more than this.
MIN_CONFIDENCE_MARGINS = {"field": 0.4, "paper": 0.05}

MAX_SENSOR_LOG_ODDS = 4.0
MAX_QUIET_LOG_ODDS = 1.5  # libraries and parks are quiet too, so quiet is weak evidence of privacy

# These overlap, so only the strongest applies to a stay.
OVERNIGHT_INDOOR, HOME_INDOOR, WORK_INDOOR = 3.0, 1.6, 1.6
DURATION_HOURS, DURATION_INDOOR = (1.5, 6.0), (0.0, 1.6)
OVERNIGHT_PUBLIC, HOME_PUBLIC, WORK_PUBLIC = -4.0, -4.0, -1.5

CROWD_DEVICES = (1, 3)  # the crowd's weight rises from 0 to 1
# Visitors come and go, whereas those who stay for half a working day probably work there.
CROWD_HOURS, CROWD_PUBLIC = (2.75, 3.25), (2.5, WORK_PUBLIC)
CROWD_INDOOR = 1.6  # at a POI whose classified visits are all indoors
MIN_POI_RADIUS_M, MAX_POI_RADIUS_M = 30.0, 150.0
CROWD_COLUMNS = pl.Schema(
    dict.fromkeys(("lat", "lon", "radius_m", "devices", "indoor_share"), pl.Float64())
)


def add_stay_evidence(
    stays: StayArray,
    roles: pl.Series,
    pois: pl.DataFrame | None,
    extract: OsmExtract | None,
    settings: Settings,
) -> None:
    """Update the confidences of `stays` in place. Those without any evidence remain NaN.

    Args:
        stays: Stays with the sensors' confidences.
        roles: The role of each stay's place: `home`, `work` or null.
        pois: The public POIs, with `CROWD_COLUMNS`. Nothing else is known of other devices, so
            that a participant's stays reveal no more about them than the map.
        extract: The OpenStreetMap extract, if there is one.
        settings: The environment preset and the time zone.
    """
    if settings.environment.preset == "field":
        is_home, is_work = (roles.eq_missing(role).to_numpy() for role in ("home", "work"))
        device_counts, indoor_shares = _look_up_pois(stays, pois)
        _combine_evidence(stays, is_home, is_work, device_counts, indoor_shares, extract, settings)


def classify_poi_visits(
    stays: StayArray, extract: OsmExtract | None, settings: Settings
) -> StayArray:
    """Return `stays` as they count toward a POI, with NaN confidences where evidence is weak.

    Any public POI has at least `privacy.min_devices` visitors, so that is taken as the crowd. The
    result for one stay depends on no other stay, as the incremental POI index requires.
    """
    if settings.environment.preset != "field":
        return stays
    stays, has_role = stays.copy(), np.zeros(len(stays), np.bool_)
    device_counts = np.full(len(stays), float(settings.privacy.min_devices))
    indoor_shares = np.full(len(stays), np.nan)
    _combine_evidence(stays, has_role, has_role, device_counts, indoor_shares, extract, settings)
    return remove_weak_confidences(stays, settings)


def remove_weak_confidences(stays: StayArray, settings: Settings) -> StayArray:
    """Return `stays` with NaN for each pair of confidences that gives no class under `field`."""
    if settings.environment.preset != "field":
        return stays
    stays = stays.copy()
    for label, opposite in OPPOSITE_CLASSES.items():
        is_weak = np.abs(stays[label] - stays[opposite]) <= MIN_CONFIDENCE_MARGINS["field"]
        stays[label][is_weak] = stays[opposite][is_weak] = np.nan
    return stays


def _combine_evidence(
    stays: StayArray,
    is_home: BoolArray,
    is_work: BoolArray,
    device_counts: FloatArray,
    indoor_shares: FloatArray,
    extract: OsmExtract | None,
    settings: Settings,
) -> None:
    hours = (stays["end"] - stays["start"]) / HOUR_MS
    is_overnight = _find_overnight_stays(stays, to_local_ms(stays["start"], settings.timezone))
    buildings = compute_building_evidence(stays, extract)

    indoor_prior = np.maximum.reduce(
        [
            np.interp(hours, DURATION_HOURS, DURATION_INDOOR),
            OVERNIGHT_INDOOR * is_overnight,
            HOME_INDOOR * is_home,
            WORK_INDOOR * is_work,
        ]
    )
    crowd_weight = np.interp(device_counts, CROWD_DEVICES, (0, 1))
    crowd_indoor = CROWD_INDOOR * crowd_weight * np.nan_to_num(2 * indoor_shares - 1) * ~is_home
    indoor_context = indoor_prior + crowd_indoor + buildings.indoor
    _add_log_odds(stays, "indoor", indoor_context, -MAX_SENSOR_LOG_ODDS)

    public_prior = np.minimum.reduce(
        [OVERNIGHT_PUBLIC * is_overnight, HOME_PUBLIC * is_home, WORK_PUBLIC * is_work]
    )
    crowd_public = crowd_weight * np.interp(hours, CROWD_HOURS, CROWD_PUBLIC) * (public_prior == 0)
    # Shops and cafes occupy residential buildings, so a crowd overrules a building's use.
    building_public = np.where(crowd_public > 0, buildings.public.clip(0), buildings.public)
    public_context = public_prior + crowd_public + building_public
    _add_log_odds(stays, "public", public_context, -MAX_QUIET_LOG_ODDS)


def _add_log_odds(stays: StayArray, label: str, context: FloatArray, min_log_odds: float) -> None:
    """Add `context` to the sensors' log-odds of `label`, which are limited to `min_log_odds`."""
    sensors = stays[label].astype(float).clip(1e-6, 1 - 1e-6)
    sensor_log_odds = np.log(sensors / (1 - sensors)).clip(min_log_odds, MAX_SENSOR_LOG_ODDS)
    probability = 1 / (1 + np.exp(-np.nan_to_num(sensor_log_odds) - context))
    probability[np.isnan(sensors) & (context == 0)] = np.nan
    stays[label], stays[OPPOSITE_CLASSES[label]] = probability, 1 - probability


def _look_up_pois(stays: StayArray, pois: pl.DataFrame | None) -> tuple[FloatArray, FloatArray]:
    """Return the `devices` and `indoor_share` of the POI at each stay, or 0 and NaN."""
    if pois is None or pois.is_empty():
        return np.zeros(len(stays)), np.full(len(stays), np.nan)
    lat, lon, radius_m, devices, indoor_share = pois.select(*CROWD_COLUMNS).to_numpy().T
    distance_m, nearest = KDTree(convert_to_cartesian(lat, lon)).query(
        convert_to_cartesian(stays["lat_e7"] / E7, stays["lon_e7"] / E7)
    )
    is_inside = distance_m <= radius_m[nearest].clip(MIN_POI_RADIUS_M, MAX_POI_RADIUS_M)
    return devices[nearest] * is_inside, np.where(is_inside, indoor_share[nearest], np.nan)


@compile_kernel
def _find_overnight_stays(stays: StayArray, local_starts_ms: IntArray) -> BoolArray:
    is_overnight = np.empty(len(stays), np.bool_)
    for row in range(len(stays)):
        stay = stays[row]
        offset_ms = local_starts_ms[row] - stay.start
        is_overnight[row] = is_sleep(stay.start, stay.end, offset_ms, stay.lon_e7 / E7)
    return is_overnight
