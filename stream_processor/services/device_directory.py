"""Lists every phone of a study for the operator, whether or not it has had a sample accepted."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from stream_processor.model.history import DeviceHistory
from stream_processor.model.localtime import to_datetime
from stream_processor.model.records import compute_device_key
from stream_processor.queries.devices import (
    query_calibrations,
    query_last_seen,
    query_rejections,
    read_device_rows,
)
from stream_processor.queries.results import compute_device_tables
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.tables import EXPOSURE
from stream_processor.storage.history.view import HistoryView
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.storage.repositories.device_activity import DeviceActivityRepository
from stream_processor.storage.repositories.invitations import InvitationRepository

MAX_REJECTIONS = 20  # messages for each device

type DeviceOrder = Literal["name", "silence", "recent"]


@dataclass(frozen=True, kw_only=True)
class DeviceQuery:
    """Selects one page of devices.

    Attributes:
        name: Text that a device's name must contain.
        min_silence_s: The minimum time since the last receipt. A device without one always passes.
        day_count: The number of most recent days whose completeness is returned.
    """

    name: str
    min_silence_s: float
    order: DeviceOrder
    offset: int
    limit: int
    day_count: int


def _read_sensor_shares(view: HistoryView, settings: Settings, devices: list[str]) -> pl.DataFrame:
    names = {compute_device_key(device): device for device in devices}
    history = DeviceHistory(names, exposure=[read_device_rows(view, EXPOSURE, names)])
    return compute_device_tables(history, settings).exposure.select("device", "date", "^.*_share$")


async def query_device_page(
    store: Store, settings: Settings, query: DeviceQuery, now_ms: int
) -> dict[str, Any]:
    """Return the number of devices that `matched`, and the page's `devices` as JSON values."""
    credentials, invitations = CredentialRepository(store), InvitationRepository(store)
    enrolled = await credentials.read_credentials()
    joined = [
        d for d, item in (await invitations.read_invitations()).items() if item.outcome == "used"
    ]
    receipt_times_ms = await DeviceActivityRepository(store).read_receipt_times()
    names = list({*enrolled, *joined, *receipt_times_ms})
    table = pl.DataFrame(
        {"device": names, "last_heard": list(map(receipt_times_ms.get, names))},
        {"device": pl.String, "last_heard": pl.Int64},
    )
    silence_s, last_seen_ms = pl.col("silence_s"), pl.col("last_seen").dt.epoch("ms")
    matches = (
        table.join(await query_last_seen(store, settings.timezone), "device", "full", coalesce=True)
        # After an upgrade or a loss of Redis, a device has no receipt time until its next message.
        .with_columns(pl.coalesce("last_heard", pl.when(last_seen_ms <= now_ms).then(last_seen_ms)))
        .with_columns(
            to_datetime(pl.col("last_heard"), settings.timezone),
            silence_s=((now_ms - pl.col("last_heard")) / 1000).clip(0),
        )
        .filter(
            pl.col("device").str.contains(query.name, literal=True),
            (silence_s >= query.min_silence_s).fill_null(True),
        )
        .sort("device")
    )
    if query.order != "name":
        matches = matches.sort(
            silence_s.fill_null(float("inf")),
            descending=query.order == "silence",
            maintain_order=True,
        )
    page = matches.slice(query.offset, query.limit)
    devices = page["device"].to_list()
    revoked = await credentials.find_revoked_devices(devices)
    consents = await invitations.find_consents(devices)
    calibrations = await query_calibrations(store, devices)
    rejections = await query_rejections(store, settings.timezone, devices)
    shares = await asyncio.to_thread(
        _read_sensor_shares, await open_history(store), settings, devices
    )
    rows = page.join(calibrations, "device", "left", maintain_order="left").to_dicts()
    for device, row in zip(devices, rows, strict=True):
        row["days"] = shares.filter(device=device).tail(query.day_count).drop("device").to_dicts()
        row["status"] = (
            "enrolled" if device in enrolled else "revoked" if device in revoked else "unenrolled"
        )
        row["consent"] = consents[device].model_dump(exclude={"v"}) if device in consents else None
        row["rejections"] = (
            rejections.filter(device=device).head(MAX_REJECTIONS).drop("device").to_dicts()
        )
    return {"matched": len(matches), "devices": rows}
