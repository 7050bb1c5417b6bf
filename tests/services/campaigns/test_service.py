"""Tests of `CampaignService` on a `PipelineHarness`. Tasks are sent to a real broker."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from edge_agent.errors import HubbubError
from stream_processor.messaging import task_dispatch
from stream_processor.model.campaigns import CampaignRequest, Contract, Worker
from stream_processor.queries.devices import query_samples
from stream_processor.services.campaigns.service import CampaignService, TaskDeliveryError
from stream_processor.services.enrollment import add_devices, revoke_devices
from stream_processor.settings import Settings
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.keys import CAMPAIGNS, OFFERS, WORKERS
from stream_processor.storage.repositories.campaigns import CampaignError, CampaignRepository
from tests.support.pipeline_harness import START_MS, PipelineHarness, make_sample_table
from tests.support.servers import Mosquitto

DAY_S = 86_400
CENTER = {"lat": 48.85, "lon": 2.35}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as server:
        yield server


@pytest.fixture
def harness(broker):
    return PipelineHarness(Settings(mqtt=broker.url))


@pytest.fixture
def service(harness):
    return CampaignService(harness.store, harness.settings, harness.clock)


def make_request(name="first", day=1, **overrides):
    start, end = (datetime.fromtimestamp(START_MS / 1000 + d * DAY_S, UTC) for d in (day, day + 1))
    defaults = {"area": {**CENTER, "radius_m": 500}, "budget": 10, "rehearsal": True}
    return CampaignRequest(name=name, start=start, end=end, **defaults | overrides)


async def send_offers(harness, campaign=None, **prices):
    for device, price in prices.items():
        await harness.send_command(
            "offer", device, time=harness.clock.now_ms / 1000 - 1, price=price, campaign=campaign
        )


def make_check_in(device, hour, label="Cafe", north_m=0):
    position = {"lat": CENTER["lat"] + north_m / 111_195, "lon": CENTER["lon"]}
    return {"device": device, "time": DAY_S + hour * 3600, "label": label, **position}


async def query_counted_status(harness, service, name="first"):
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
    return await service.query_status(name)


def get_contracts_by_device(status):
    return {contract["device"]: contract for contract in status["contracts"]}


async def test_recruitment_hires_from_open_offers_within_the_budget(harness, service):
    await service.create_campaign(make_request())
    await send_offers(harness, a=4, b=5, c=9.5, withdrawn=1)
    await send_offers(harness, withdrawn=None)
    await send_offers(harness, "another", d=1)
    status = await service.recruit_workers("first")
    assert (list(get_contracts_by_device(status)), status["spent"], status["offers"]) == (
        ["a", "b"],
        9,
        1,
    )

    await send_offers(harness, "first", e=1, a=0.5)
    status = await service.recruit_workers("first")
    assert (status["spent"], status["workers"], get_contracts_by_device(status)["a"]["price"]) == (
        10,
        3,
        4,
    )


async def test_check_ins_are_validated_and_compared_with_other_devices(harness, service):
    await service.create_campaign(make_request())
    await send_offers(harness, a=1)
    await service.recruit_workers("first")
    worker_check_ins = [
        make_check_in("a", 1, " CAFE"),
        make_check_in("a", 1.5, "cafe", north_m=20),  # repeated
        make_check_in("a", 1.6, "Bank"),  # disputed
        make_check_in(
            "a", 3, north_m=300
        ),  # only one other device votes here, so there is no verdict
        make_check_in("a", 4, north_m=900),
        make_check_in("a", 5) | {"lat": None, "lon": None},
        make_check_in("a", 25),
    ]
    other_check_ins = [make_check_in("b", 2), make_check_in("c", -9)]
    other_check_ins += [make_check_in("b", hour, "Bar", north_m=300) for hour in range(5, 15)]
    await harness.send(make_sample_table(worker_check_ins + other_check_ins))
    counts = {"valid": 3, "agreed": 1, "disputed": 1, "repeated": 1, "incomplete": 1}
    counts |= {"outside_area": 1, "outside_dates": 1}
    assert (
        counts.items()
        <= get_contracts_by_device(await query_counted_status(harness, service))["a"].items()
    )


async def test_dishonest_and_absent_workers_are_not_rehired_after_submissions_expire(
    harness, service
):
    await service.create_campaign(make_request())
    await send_offers(harness, honest=3, liar=0.1, absent=2.9)
    assert len((await service.recruit_workers("first"))["contracts"]) == 3
    labels = {"honest": "Cafe", "liar": "Zoo", "b": "Cafe", "c": "Cafe"}
    await harness.send(
        make_sample_table([make_check_in(d, hour, labels[d]) for d in labels for hour in (1, 3, 5)])
    )
    await query_counted_status(harness, service)
    await harness.advance_days(120)

    await send_offers(harness, newcomer=3)
    await service.create_campaign(make_request("second", 130, budget=6.5, rehearsal=False))
    assert list(get_contracts_by_device(await service.recruit_workers("second"))) == [
        "honest",
        "newcomer",
    ]


async def test_samples_are_counted_once_and_outlast_their_retention(broker):
    harness = PipelineHarness(Settings(mqtt=broker.url, retention={"archive_days": 2}))
    service = CampaignService(harness.store, harness.settings, harness.clock)
    request = make_request(day=5, asks_for="noise")
    await service.create_campaign(request.model_copy(update={"end": request.end + timedelta(29)}))
    await send_offers(harness, a=1)

    async def send_hours(day, hours):
        rows = [
            {"device": device, "time": day * DAY_S + hour * 3600, "noise_db": 50 + hour, **CENTER}
            for device in ("a", "not hired")
            for hour in hours
        ]
        await harness.send(make_sample_table(rows))

    async def query_valid_count():
        return (await query_counted_status(harness, service))["contracts"][0]["valid"]

    await send_hours(5, [1, 3])  # before the recruitment
    await service.recruit_workers("first")
    assert await query_valid_count() == 2
    repository = CampaignRepository(harness.store)
    stale_snapshot = await repository.read_snapshot()
    async with harness.run_crowd_stage():
        for hours in ([4], [2, 3, 4], [5]):  # a late sample and duplicates
            await send_hours(5, hours)
            await harness.wait_until_caught_up()
        stale_snapshot.workers["a"].contracts["first"].price = 2  # writes the earlier counts too
        assert await repository.commit_snapshot(stale_snapshot)
        await harness.wait_until_caught_up()
    assert (await service.query_status("first"))["contracts"][0]["valid"] == 5

    await harness.advance_days(29)
    await send_hours(34, [1, 2])
    assert await query_valid_count() == 7
    assert len((await query_samples(harness.store, ["a"]))["a"]) == 2


async def test_erasure_removes_a_worker_and_keeps_the_amount_spent(harness, service):
    await service.create_campaign(make_request())
    await send_offers(harness, ana=3, ben=2)
    await service.recruit_workers("first")
    stale_snapshot = await CampaignRepository(harness.store).read_snapshot()
    stale_snapshot.workers["ana"] = Worker(contracts={"first": Contract(price=1, quality=1)})
    await harness.send_command("erasure", "ana")
    await send_offers(harness, ana=3)  # a resent offer that predates the erasure

    assert not await CampaignRepository(harness.store).commit_snapshot(stale_snapshot)
    stored = repr([await harness.store.read_hash(key) for key in (CAMPAIGNS, OFFERS, WORKERS)])
    assert "ben" in stored
    assert "ana" not in stored
    assert (await service.query_status("first"))["spent"] == 5


async def test_revoked_device_is_not_hired_until_it_is_enrolled_again(harness, service):
    await service.create_campaign(make_request())
    await add_devices(harness.store, None, ["ana", "ben"])
    await send_offers(harness, ana=3, ben=2)
    await revoke_devices(harness.store, None, ["ben"])
    status = await service.recruit_workers("first")
    assert (list(get_contracts_by_device(status)), status["spent"]) == (["ana"], 3)
    await add_devices(harness.store, None, ["ben"])
    assert (await service.recruit_workers("first"))["spent"] == 5


async def test_cancellation_withdraws_tasks_and_does_not_penalize_workers(harness, service):
    await service.create_campaign(make_request(day=6, rehearsal=False))
    await send_offers(harness, ana=3)
    await service.recruit_workers("first")
    assert len((await service.query_worker("ana"))["tasks"]) == 1
    status = await service.cancel_campaign("first")
    assert (status["state"], status["spent"]) == ("canceled", 3)
    assert (await service.query_worker("ana"))["tasks"] == []
    with pytest.raises(CampaignError, match="is canceled"):
        await service.recruit_workers("first")

    harness.clock.now_ms += 3 * DAY_S * 1000
    await service.create_campaign(make_request("second", day=9))
    await send_offers(harness, ben=3)
    contracts = get_contracts_by_device(await service.recruit_workers("second"))
    assert contracts["ana"]["quality"] == contracts["ben"]["quality"]


async def test_invalid_requests_and_unknown_stored_versions_raise(harness, service):
    await service.create_campaign(make_request(day=5, rehearsal=False))
    with pytest.raises(CampaignError, match="already a campaign"):
        await service.create_campaign(make_request())
    with pytest.raises(CampaignError, match="dates have passed"):
        await service.create_campaign(make_request("old", rehearsal=False))
    with pytest.raises(CampaignError, match="no campaign called"):
        await service.query_campaign_results("other")
    harness.clock.now_ms += 2 * DAY_S * 1000
    with pytest.raises(CampaignError, match="has ended"):
        await service.recruit_workers("first")

    writes = WriteBatch()
    writes.set_fields(WORKERS, {"a": json.dumps({"v": 2})})
    await harness.store.commit(writes)
    with pytest.raises(HubbubError, match="cannot read"):
        await service.query_status("first")


async def test_tasks_rejected_by_the_broker_are_reported_and_can_be_resent(
    harness, service, tmp_path, monkeypatch
):
    monkeypatch.setattr(task_dispatch, "ECHO_TIMEOUT_S", 0.3)
    (tmp_path / "acl").write_text("topic read #\n")
    await service.create_campaign(make_request())
    await send_offers(harness, a=1)
    read_only_broker = Mosquitto(tmp_path, config=f"allow_anonymous true\nacl_file {tmp_path}/acl")
    with read_only_broker, pytest.raises(TaskDeliveryError, match="did not take them"):
        await CampaignService(
            harness.store, Settings(mqtt=read_only_broker.url), harness.clock
        ).recruit_workers("first")
    monkeypatch.undo()
    assert (await service.recruit_workers("first"))["spent"] == 1
