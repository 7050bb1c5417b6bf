"""Tests of invitations, enrollment, consent, a device's own samples, and withdrawal."""

import asyncio
import json

import pytest

from stream_processor.messaging.retained_messages import delete_device_messages
from stream_processor.messaging.task_dispatch import send_tasks
from stream_processor.services.invitations import InvitationError, InvitationService
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.redis import RedisStore
from tests.support.cli import run_hubbub
from tests.support.pipeline_harness import START_MS, ManualClock
from tests.support.result_factories import LAT, LON
from tests.support.servers import Mosquitto
from tests.support.web_server import TOKEN, build_auth_header, enroll_device, start_web_server

SAMPLE = {"time": START_MS / 1000, "lat": LAT, "lon": LON, "noise_db": 60}


async def create_invitations(http, **body):
    response = await http.post("/api/v1/invitations", headers=build_auth_header(), json=body)
    return response.raise_for_status().json()


async def post_enrollment(http, code, **fields):
    return await http.post("/api/v1/enrollments", json={"code": code, "consent": True, **fields})


async def join_study(http):
    """Return the new device's path and its authorization header."""
    (invitation,) = await create_invitations(http)
    account = (await post_enrollment(http, invitation["code"])).json()
    return f"/api/v1/devices/{account['device']}", build_auth_header(account["secret"])


async def test_concurrent_enrollments_use_an_invitation_once(redis):
    store = RedisStore(redis.url, "concurrent-enrollments")
    service = InvitationService(store, Settings().web)
    invitations = await service.create_invitations(4, 1, "https://example.org")
    outcomes = await asyncio.gather(
        *(service.enroll_device(invitation["code"]) for invitation in invitations * 5),
        return_exceptions=True,
    )
    await store.close()
    enrolled = [outcome["device"] for outcome in outcomes if isinstance(outcome, dict)]
    assert sorted(enrolled) == sorted(invitation["device"] for invitation in invitations)
    assert [error.problem for error in outcomes if isinstance(error, Exception)] == ["used"] * 16


async def test_invitation_expires_and_its_code_is_not_stored():
    store, clock = MemoryStore(), ManualClock(START_MS)
    service = InvitationService(store, Settings(web={"public_url": "https://a.org/x/"}).web, clock)
    (invitation,) = await service.create_invitations(1, 2, "http://unused")
    assert invitation["url"] == f"https://a.org/x/sense#code={invitation['code']}"
    assert invitation["code"][-9:] not in repr(await store.read_hash(keys.INVITATIONS))
    clock.now_ms += 2 * 86_400_000 - 1000
    await service.get_open_invitation(f" “{invitation['code'].lower().replace('-', ' ')}” ")
    clock.now_ms += 1000
    with pytest.raises(InvitationError, match="expired"):
        await service.enroll_device(invitation["code"])


async def test_enrollment_needs_consent_and_an_open_invitation(http):
    first, second = await create_invitations(http, count=2)
    assert first["qr_code"].startswith("data:image/svg+xml")
    await http.post(f"/api/v1/devices/{second['device']}/revoke", headers=build_auth_header())
    responses = [
        await http.post("/api/v1/enrollments", json={"code": first["code"]}),
        await post_enrollment(http, first["code"], consent=False),
        await post_enrollment(http, first["code"], consent="true"),
        await post_enrollment(http, first["code"], consent_version="outdated"),
        await post_enrollment(http, first["code"]),
        await post_enrollment(http, first["code"]),
        await post_enrollment(http, second["code"]),
        await post_enrollment(http, "unknown"),
    ]
    assert [r.status_code for r in responses] == [422, 422, 422, 412, 200, 409, 410, 404]
    listed = (await http.get("/api/v1/invitations", headers=build_auth_header())).json()
    states = {invitation["device"]: invitation["state"] for invitation in listed}
    assert states == {first["device"]: "used", second["device"]: "revoked"}


async def test_only_failed_enrollments_count_toward_the_rate_limit(http):
    *invitations, last = await create_invitations(http, count=31)
    for invitation in invitations:
        assert (await post_enrollment(http, invitation["code"])).status_code == 200
    responses = [await post_enrollment(http, f"guess {index}") for index in range(11)]
    assert [response.status_code for response in responses] == [404] * 10 + [429]
    assert 1 <= int(responses[-1].headers["Retry-After"]) <= 60
    body = {"code": last["code"], "consent": True}
    assert (await http.post("/api/v1/enrollments/check", json=body)).status_code == 429
    proxied = {"X-Forwarded-For": "192.0.2.1"}  # another client behind a proxy on loopback
    assert (await http.post("/api/v1/enrollments", json=body, headers=proxied)).status_code == 200


async def test_consent_records_the_version_of_the_text(http, harness):
    path, headers = await join_study(http)
    version = (await http.get("/api/v1/study")).json()["consent_version"]
    assert (await http.get(path, headers=headers)).json()["consent"]["version"] == version

    settings = Settings(web={"consent_text": "New terms."})
    async with start_web_server(harness.store, harness.log, settings) as changed:
        body = {"consent": True, "consent_version": version}
        assert (await changed.put(f"{path}/consent", headers=headers, json=body)).status_code == 412
        await changed.put(f"{path}/consent", headers=headers, json={"consent": True})
    consent = (await http.get(path, headers=headers)).json()["consent"]
    assert consent["version"] == settings.web.consent_version != version


async def test_invitations_and_consent_survive_the_loss_of_redis(http, harness):
    path, headers = await join_study(http)
    (unused,) = await create_invitations(http)
    await http.post(f"{path}/samples", headers=headers, json=SAMPLE)
    await harness.drain_log()
    await harness.query_caught_up_results()  # runs the archive
    membership = (await http.get(path, headers=headers)).json()
    await harness.store.delete_all()
    harness.restart_device_stage()
    await harness.drain_log()
    assert (await http.get(path, headers=headers)).json() == membership
    assert (await post_enrollment(http, unused["code"])).status_code == 200


async def test_samples_are_answered_with_the_ack(harness):
    await enroll_device(harness.store, "ada", "secret")
    settings = Settings(intake={"burst_samples": 10_000, "samples_per_s": 0.01})
    async with start_web_server(harness.store, harness.log, settings) as http:

        async def post_samples(samples):
            response = await http.post(
                "/api/v1/devices/ada/samples", headers=build_auth_header("secret"), json=samples
            )
            return response.raise_for_status().json()

        ack = await post_samples([SAMPLE, SAMPLE | {"time": SAMPLE["time"] + 1, "lat": 91}])
        assert ack["stored"] == [SAMPLE["time"]]
        assert [(r["time"], r["code"]) for r in ack["refused"]] == [
            (SAMPLE["time"] + 1, "invalid_lat")
        ]
        await post_samples([SAMPLE] * 5000)
        ack = await post_samples([SAMPLE] * 5000)
        assert (len(ack["stored"]), ack["retry_after_s"] > 0) == (4998, True)


async def test_withdrawal_revokes_and_erases_only_that_device(http, harness):
    (path, headers), (other_path, other_headers) = await join_study(http), await join_study(http)
    device = path.rpartition("/")[2]
    for device_path in (path, other_path):
        samples = [SAMPLE, SAMPLE | {"lat": 91}]
        await http.post(f"{device_path}/samples", headers=build_auth_header(), json=samples)
    await harness.drain_log()
    response = await http.delete(path, headers=headers)
    assert (response.status_code, response.json()) == (202, {"warning": None})
    assert (await http.post(f"{path}/samples", headers=headers, json=SAMPLE)).status_code == 401
    await harness.drain_log()

    for key in (keys.CREDENTIALS, keys.INVITATIONS, keys.CONSENTS):
        assert list(await harness.store.read_hash(key)) == [other_path.rpartition("/")[2]]
    listing = await http.get("/api/v1/operator/devices", headers=build_auth_header())
    assert (listing.json()["matched"], device in listing.text) == (1, False)
    assert (await http.get(f"{path}/exposure", headers=build_auth_header())).json() == []
    assert len((await http.get(f"{other_path}/exposure", headers=other_headers)).json()) == 1


async def test_revocation_deletes_retained_messages_or_warns(harness, tmp_path):
    await enroll_device(harness.store, "ada", "secret")
    with Mosquitto(tmp_path) as broker:
        settings = Settings(operator_token=TOKEN, mqtt=broker.url)
        send_tasks(broker.url, settings.namespace, {"ada": []})
        async with start_web_server(harness.store, harness.log, settings) as http:
            response = await http.post("/api/v1/devices/ada/revoke", headers=build_auth_header())
            assert response.json() == {"warning": None}
            assert not await delete_device_messages(broker.url, settings.namespace, ["ada"])
            broker.kill()
            await enroll_device(harness.store, "bob", "secret")
            response = await http.delete("/api/v1/devices/bob", headers=build_auth_header("secret"))
            assert "broker was not updated" in response.json()["warning"]
    assert await harness.store.read_hash(keys.CREDENTIALS) == {}


def test_invite_command_creates_lists_and_revokes(redis):
    options = ["--redis", redis.url, "--set", "namespace=invite-command"]
    created = run_hubbub("invite", "create", "--count", "2", *options)
    first, second = map(json.loads, created.splitlines())
    assert first["url"].endswith(first["code"])
    run_hubbub("invite", "revoke", first["device"], *options)
    listed = map(json.loads, run_hubbub("invite", "list", *options).splitlines())
    states = {invitation["device"]: invitation["state"] for invitation in listed}
    assert states == {first["device"]: "revoked", second["device"]: "open"}
