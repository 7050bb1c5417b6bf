"""Builds a participant's download: a zip archive of everything that is stored about one device."""

import asyncio
import io
import tempfile
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
from pydantic_core import to_json

from stream_processor.formats.output import write_table
from stream_processor.model.records import compute_device_key
from stream_processor.queries.devices import query_device_tables, query_rejections
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.tables import CHECK_INS, CORRECTIONS, INDOOR_SAMPLES, SAMPLES
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.campaigns import CampaignRepository
from stream_processor.storage.repositories.invitations import InvitationRepository


async def export_device(store: Store, settings: Settings, device: str) -> bytes:
    """Return the archive, with one CSV file for each table and `device.json`."""
    results = await query_device_tables(store, settings, device)
    tables = {field.name: getattr(results, field.name) for field in fields(results)}
    tables["rejections"] = await query_rejections(store, settings.timezone, [device])
    details, view = await _read_details(store, device), await open_history(store)
    return await asyncio.to_thread(
        lambda: _write_archive(tables | _read_inputs(view, device, settings.timezone), details)
    )


async def _read_details(store: Store, device: str) -> dict[str, Any]:
    invitations = InvitationRepository(store)
    consent = (await invitations.find_consents([device])).get(device)
    worker, offer = await CampaignRepository(store).read_worker(device)
    return {
        "device": device,
        "consent": consent and consent.model_dump(exclude={"v"}),
        "consent_text": consent and await invitations.read_consent_text(consent.version),
        "offer": offer and offer.model_dump(exclude={"v"}),
        "contracts": {
            name: contract.model_dump(by_alias=False, exclude={"counted_sequence"})
            for name, contract in worker.contracts.items()
        },
    }


def _read_inputs(view: HistoryView, device: str, timezone: str) -> dict[str, pl.DataFrame]:
    """Return what the device has sent. `hubbub replay` can read the samples again."""
    selection = Selection(device_keys=[compute_device_key(device)])
    tables = {
        table.name: convert_to_frame(view.read_rows(table, selection))
        .select(pl.lit(device).alias("device"), pl.exclude("device_key", "received_day"))
        .with_columns(cs.datetime().dt.convert_time_zone(timezone), cs.enum().cast(pl.String))
        .sort("time")
        for table in (SAMPLES, INDOOR_SAMPLES, CHECK_INS, CORRECTIONS)
    }
    labels = tables[CHECK_INS.name].select("time", "label")
    samples = tables[SAMPLES.name].join(labels, "time", "left", maintain_order="left")
    return tables | {SAMPLES.name: samples}


def _write_archive(tables: dict[str, pl.DataFrame], details: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("device.json", to_json(details, indent=2))
        for name, table in tables.items():
            path = Path(directory, f"{name}.csv")
            write_table(table, path)
            archive.write(path, path.name)
    return buffer.getvalue()
