"""The Redis dump of release 0.1.0 loads completely, and both stages continue from it."""

import gzip
import json
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from stream_processor.model.codecs import decode_records
from stream_processor.model.time_range import TimeRange
from stream_processor.queries.devices import query_device_tables
from stream_processor.queries.status import is_device_stage_caught_up, read_pipeline_status
from stream_processor.services.campaigns.service import CampaignService
from stream_processor.storage import keys
from stream_processor.storage.migrations import format_1_layouts as layouts
from stream_processor.storage.migrations.format_1_totals import HEADER, SECTION_DTYPES
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.release.stored_data import (
    EXPECTED_DIRECTORY,
    MANIFEST,
    assert_contains,
    assert_results_of_release,
    assert_same_alerts,
    read_expected_results,
)
from tests.support.pipeline_harness import assert_published, simulate_samples


async def test_public_views_are_readable_before_any_stage_runs(dump_harness):
    expected = json.loads(gzip.decompress((EXPECTED_DIRECTORY / "public.json.gz").read_bytes()))
    for view, expected_items in expected.items():
        items = await dump_harness.store.read_hash(keys.build_view_key(view))
        assert {item_id: json.loads(item) for item_id, item in items.items()} == expected_items
        assert expected_items, view


async def test_stages_finish_pending_work_with_the_results_of_the_release(dump_harness):
    store = dump_harness.store
    assert not await is_device_stage_caught_up(store, dump_harness.log)
    await dump_harness.drain_log()
    results = await dump_harness.query_caught_up_results()

    expected = read_expected_results("deployment")
    assert_same_alerts(results.alerts, expected.alerts)
    assert_results_of_release(results, expected)
    assert set(results.pois["poi"]) <= set(expected.pois["poi"])
    assert_contains(results.summary, MANIFEST["deployment_summary"])
    assert (await read_pipeline_status(store))["rejected"] == MANIFEST["rejected"]
    # The public view has no windows of finalized days, which an export includes.
    window_starts = [int(start) for start in await store.read_hash(keys.build_view_key("noise"))]
    open_windows = results.noise.filter(pl.col("start").dt.epoch("s") >= min(window_starts))
    await assert_published(store, replace(results, noise=open_windows))


async def test_campaign_keeps_its_contracts_and_offers(dump_harness):
    service = CampaignService(dump_harness.store, dump_harness.settings, dump_harness.clock)
    assert_contains(await service.query_status("cafes"), MANIFEST["campaign"])


async def test_device_secrets_stay_valid(dump_harness):
    store = dump_harness.store
    assert (await CredentialRepository(store).read_credentials()).keys() == MANIFEST[
        "secrets"
    ].keys()
    for device, secret in MANIFEST["secrets"].items():
        assert await CredentialRepository(store).verify_secret(device, secret)


async def test_erased_device_stays_erased_when_it_resends(dump_harness):
    device = MANIFEST["erased_device"]
    await dump_harness.drain_log()
    before = await dump_harness.read_counters()
    resent = simulate_samples(24, 2.5).filter(device=device)
    await dump_harness.send(resent)

    after = await dump_harness.read_counters()
    assert after["rejected"] - before["rejected"] == len(resent) > 0
    assert after["accepted"] == before["accepted"]
    tables = await query_device_tables(dump_harness.store, dump_harness.settings, device)
    assert tables.stays.is_empty()


async def test_finalized_totals_give_their_cells_without_their_hashes(dump_harness):
    store, settings = dump_harness.store, dump_harness.settings
    histogram = pl.concat(
        pl.from_numpy(
            decode_records([body[HEADER.size :][: HEADER.unpack_from(body)[1]]], SECTION_DTYPES[0])
        )
        for body in (await store.read_hash(layouts.FINALIZED_TOTALS)).values()
    )
    energy = (pl.col("count") * 10 ** (pl.col("tenths_db") / 100)).sum() / pl.sum("count")
    expected = histogram.group_by("cell").agg(laeq_db=10 * energy.log10(), spells=pl.sum("count"))
    day = max(map(int, await store.read_hash(layouts.FINALIZED_DAYS)))
    midnight = datetime(1970, 1, 1, tzinfo=ZoneInfo(settings.timezone)) + timedelta(day + 1)

    await dump_harness.drain_log()
    results = await dump_harness.query_caught_up_results(
        TimeRange(0, round(midnight.timestamp() * 1000))
    )
    cells = results.noise_map.with_columns(pl.col("cell").str.to_integer(base=16).cast(pl.UInt64))
    pairs = cells.join(expected, "cell", suffix="_stored")
    assert len(pairs) == len(cells) >= 3
    assert pairs["devices"].min() >= settings.privacy.min_devices
    assert pairs["spells"].to_list() == pairs["spells_stored"].to_list()
    # The release limits the levels that no second phone confirmed.
    assert (pairs["laeq_db"] <= pairs["laeq_db_stored"] + 0.01).all()
    assert (pairs["laeq_db"] - pairs["laeq_db_stored"]).abs().median() < 0.01
    assert not await store.read_hash(layouts.FINALIZED_TOTALS)
