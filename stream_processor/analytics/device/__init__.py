"""Derives each device's stays, places, trips, exposure and noise readings from its samples."""

from stream_processor.analytics.device.exposure import DAILY_EXPOSURE_DTYPE
from stream_processor.analytics.device.microphone import LOOKBACK_MS
from stream_processor.analytics.device.state import DEVICE_STATE_DTYPE
from stream_processor.analytics.device.tables import DeviceTables, build_device_tables
from stream_processor.analytics.device.update import (
    DeviceUpdate,
    create_device_states,
    get_open_records,
    update_device_states,
)

__all__ = [
    "DAILY_EXPOSURE_DTYPE",
    "DEVICE_STATE_DTYPE",
    "LOOKBACK_MS",
    "DeviceTables",
    "DeviceUpdate",
    "build_device_tables",
    "create_device_states",
    "get_open_records",
    "update_device_states",
]
