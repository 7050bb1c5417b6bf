"""Stay detection and environment classification for a polars or pandas data frame."""

from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import pandas as pd

from edge_agent.schema import ACTIVITIES, MODES
from stream_processor.analytics.device import columns
from stream_processor.analytics.device.columns import NO_DEVICE, NO_TIME, Frame
from stream_processor.analytics.environment import classifier, context
from stream_processor.analytics.environment.sfec import compute_paper_indoor_probability
from stream_processor.analytics.environment.slots import VEHICLE
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility import stay_detector
from stream_processor.analytics.mobility.parameters import (
    DetectorParameters,
    ParameterArray,
    build_detector_parameters,
)
from stream_processor.analytics.mobility.stay_detector import TrackArray
from stream_processor.model.arrays import FloatArray
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import E7, STAY_DTYPE, SampleArray, StayArray
from stream_processor.model.samples import SAMPLE_COLUMNS, SENSOR_RANGES, to_sample_records
from stream_processor.settings import Settings

DEFAULT_SETTINGS = Settings()
MIN_ACCURACY_M, MAX_ACCURACY_M = SENSOR_RANGES["accuracy_m"]


def detect_stays[AnyFrame](samples: AnyFrame, settings: Settings = DEFAULT_SETTINGS) -> AnyFrame:
    """Detect the stays in a data frame. They are the same as those of `hubbub replay`.

    Args:
        samples: A polars or pandas frame with `time`, `lat` and `lon`, in any row order. `device`,
            `accuracy_m`, `activity` and `mode` are used if present. Rows without a device, a time
            or a valid position are skipped. Of rows with the same device and time, the first is
            used.
        settings: `settings.stays` configures the detector.

    Returns:
        The stays in a frame of the same library, sorted by device and start.

    Raises:
        HubbubError: `samples` is not a frame, lacks a required column or has an invalid time type.

    >>> from datetime import datetime
    >>> times = [datetime(2026, 3, 2, 12, minute) for minute in range(0, 60, 5)]
    >>> samples = pl.DataFrame({"device": "ana", "time": times, "lat": 51.5, "lon": -0.1})
    >>> detect_stays(samples).select("device", "lat", "samples", "open").rows()
    [('ana', 51.5, 12, True)]
    """
    return cast(
        AnyFrame, detect_stays_with_parameters(samples, build_detector_parameters(settings.stays))
    )


def classify_environment[AnyFrame](
    samples: AnyFrame, settings: Settings = DEFAULT_SETTINGS
) -> AnyFrame:
    """Estimate the probability that each sample was taken indoors.

    Args:
        samples: A polars or pandas frame with `time`. `device`, `accuracy_m`, `light_lux`,
            `speed_mps`, `charging` and `activity` are used if present.
        settings: `settings.environment.preset` selects the model.

    Returns:
        The same rows in the same order, with an `indoor` column from 0 to 1. It depends only on the
        rows of the same device, earlier and later, and is 0.5 without evidence.

    Raises:
        HubbubError: `samples` is not a frame, or has no valid `time` column.

    >>> rows = pl.DataFrame({"time": [0, 9000], "accuracy_m": [65, 4], "light_lux": [90, 20_000]})
    >>> (classify_environment(rows)["indoor"] > 0.5).to_list()
    [True, False]
    """
    frame: Frame = samples
    columns.require_columns(frame, "time")
    (device_indices, _), times_ms = columns.encode_devices(frame), columns.read_times_ms(frame)
    # A row without a device or a time has no history, so it gets its own track.
    is_isolated = (device_indices == NO_DEVICE) | (times_ms == NO_TIME)
    track_indices = np.where(
        is_isolated, device_indices.max(initial=0) + is_isolated.cumsum(), device_indices
    ).astype(np.int64)
    records = _build_sensor_records(frame)
    records["time"] = (
        np.where(is_isolated, 0, times_ms - times_ms[~is_isolated].min(initial=0)) + DAY_MS
    )
    if settings.environment.preset == "paper":
        probability = _classify_with_paper_preset(records)
    else:
        order = _sort_rows_by_time(np.arange(len(records)), records["time"])
        probability = np.empty(len(records))
        histories = np.zeros(track_indices.max(initial=0) + 1, classifier.SENSOR_HISTORY_DTYPE)
        trees = classifier.load_bundled_trees()
        track_indices, times_ms = track_indices[order], records["time"][order]
        sensor_probability = classifier.predict_indoor_probabilities(
            trees, histories, track_indices, records.take(order)
        )
        features = context.compute_context_features(track_indices, times_ms, sensor_probability)
        probability[order] = context.predict_with_context(features, context.load_bundled_weights())
    probability = np.nan_to_num(probability, nan=0.5)
    if isinstance(frame, pl.DataFrame):
        return cast(AnyFrame, frame.with_columns(indoor=probability))
    return cast(AnyFrame, frame.assign(indoor=probability))


def detect_stays_with_parameters(frame: Frame, parameters: DetectorParameters) -> Frame:
    """Run `detect_stays` with explicit detector `parameters` instead of settings."""
    columns.require_columns(frame, "time", "lat", "lon")
    device_indices, devices = columns.encode_devices(frame)
    times_ms = columns.read_times_ms(frame)
    fixes: list[NDArray[np.number]] = [device_indices, times_ms]
    fixes += [columns.read_floats(frame, name) for name in ("lat", "lon", "accuracy_m")]
    fixes += [
        columns.read_codes(frame, "activity", ACTIVITIES),
        columns.read_codes(frame, "mode", MODES),
    ]
    device_count = 1 if devices is None else len(devices)
    stays, is_unsorted = _run_detector(device_count, parameters, *fixes)
    if is_unsorted.any():
        rows = _sort_rows_by_time(np.flatnonzero(is_unsorted.take(device_indices)), times_ms)
        sorted_stays, _ = _run_detector(
            device_count, parameters, *(column.take(rows) for column in fixes)
        )
        stays = np.concatenate([stays[~is_unsorted[stays["device"]]], sorted_stays])
    return _build_stay_table(frame, stays, devices)


def _run_detector(
    device_count: int, parameters: DetectorParameters, *fixes: NDArray[np.number]
) -> tuple[StayArray, NDArray[np.bool_]]:
    tracks = np.zeros(device_count, stay_detector.TRACK_DTYPE)
    is_unsorted = np.zeros(device_count, np.bool_)
    stays = np.zeros(len(fixes[0]) + 1, STAY_DTYPE)  # only written pages use memory
    # Make every column strided and read-only, so that all inputs share one compiled signature.
    views = [np.broadcast_to(column, (2, len(column)))[0] for column in fixes]
    stay_count = _detect_in_columns(
        tracks, parameters.to_record_array(), stays, is_unsorted, *views
    )
    return stays[:stay_count], is_unsorted


@compile_kernel
def _detect_in_columns(
    tracks: TrackArray,
    parameter_array: ParameterArray,
    stays: StayArray,
    is_unsorted: NDArray[np.bool_],
    device_indices: NDArray[np.int32],
    times_ms: NDArray[np.int64],
    lats: FloatArray,
    lons: FloatArray,
    accuracies: FloatArray,
    activities: NDArray[np.int8],
    modes: NDArray[np.int8],
) -> int:
    """Fill in `stays` and return their count. Rows of different devices may be interleaved.

    A device whose time decreases is flagged in `is_unsorted`, for the caller to sort and retry.
    """
    parameters, stay_count = parameter_array[0], 0
    for row in range(len(device_indices)):
        device_index, time_ms, lat, lon = device_indices[row], times_ms[row], lats[row], lons[row]
        has_position = abs(lat) <= 90 and abs(lon) <= 180 and (lat != 0 or lon != 0)
        if (
            not has_position
            or device_index == NO_DEVICE
            or time_ms == NO_TIME
            or is_unsorted[device_index]
        ):
            continue
        track = tracks[device_index]
        if time_ms <= track.time_ms and track.current.fix_count:
            is_unsorted[device_index] = time_ms < track.time_ms
            continue
        accuracy_m = accuracies[row]
        has_accuracy = MIN_ACCURACY_M <= accuracy_m <= MAX_ACCURACY_M
        accuracy_m = float(np.float32(accuracy_m)) * 1.0 if has_accuracy else np.nan
        lat_e7, lon_e7 = int(np.rint(lat * E7)), int(np.rint(lon * E7))
        fix = stay_detector.create_fix(
            time_ms, lat_e7, lon_e7, accuracy_m, activities[row] == VEHICLE, modes[row] >= 0
        )
        events = stay_detector.process_fix(track, parameters, stays[stay_count], fix)
        if events & stay_detector.CLOSED:
            stays[stay_count].device = device_index
            stay_count += 1
    for device_index in range(len(tracks)):
        if stay_detector.build_stay(tracks[device_index], parameters, stays[stay_count], True):
            stays[stay_count].device = device_index
            stay_count += 1
    return stay_count


def _sort_rows_by_time(rows: NDArray[np.intp], times_ms: NDArray[np.int64]) -> NDArray[np.intp]:
    """Sort ascending `rows` stably by time. Packing the row into the key is faster than argsort."""
    row_bits, keys = len(times_ms).bit_length(), times_ms.take(rows)
    if not len(keys) or (int(keys.max()) - int(keys.min())).bit_length() + row_bits > 63:
        return rows[np.argsort(keys, kind="stable")]
    keys -= keys.min()
    keys <<= row_bits
    keys |= rows
    keys.sort()
    keys &= 2**row_bits - 1
    return keys


def _build_stay_table(frame: Frame, stays: StayArray, devices: Frame) -> Frame:
    device_indices = stays["device"].astype(np.intp)
    is_polars = isinstance(frame, pl.DataFrame)
    if devices is not None:
        ranks = np.argsort(devices.arg_sort() if is_polars else devices.argsort())
        order = np.argsort(ranks[device_indices], kind="stable")
        stays, device_indices = stays.take(order), device_indices[order]
    table = {
        **({} if devices is None else {"device": columns.take_rows(devices, device_indices)}),
        **{name: stays[name].astype("M8[ms]") for name in ("start", "end")},
        "lat": (stays["lat_e7"] / E7).round(6),
        "lon": (stays["lon_e7"] / E7).round(6),
        "samples": stays["samples"].astype(np.int64),
        "open": stays["open"].copy(),
        "inferred_s": stays["inferred_s"].astype(np.int64),
    }
    zone = columns.get_time_zone(frame)
    if is_polars:
        zoned_times = (
            pl.col("start", "end").dt.replace_time_zone("UTC").dt.convert_time_zone(zone or "UTC")
        )
        return pl.DataFrame(table).with_columns(zoned_times if zone else [])
    for name in ("start", "end") if zone else ():
        table[name] = pd.DatetimeIndex(table[name], tz="UTC").tz_convert(zone)
    return pd.DataFrame(table)


def _build_sensor_records(frame: Frame) -> SampleArray:
    sensors = {name: columns.read_floats(frame, name) for name in (*SENSOR_RANGES, "charging")}
    table = pl.DataFrame(sensors, nan_to_null=True).with_columns(pl.col("charging") > 0)
    records = to_sample_records(
        pl.concat([SAMPLE_COLUMNS.to_frame(), table], how="diagonal").with_columns(time=0)
    )
    records["activity"] = columns.read_codes(frame, "activity", ACTIVITIES)
    return records


@compile_kernel
def _classify_with_paper_preset(samples: SampleArray) -> FloatArray:
    probability = np.empty(len(samples))
    for row in range(len(samples)):
        probability[row] = compute_paper_indoor_probability(samples[row])
    return probability
