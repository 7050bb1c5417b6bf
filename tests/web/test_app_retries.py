"""Replies to phone apps, checked against the rule by which each app deletes a queued message."""

import json
import time

import pytest

from stream_processor.runtime.clock import SYSTEM_CLOCK
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings
from tests.support.web_server import TOKEN, build_auth_header, enroll_device, start_web_server

OWNTRACKS_PATH = "/api/v1/apps/owntracks"
SECRET = "adas-secret"
START_S = 1_772_409_600
FIX = {"_type": "location", "tst": START_S, "lat": 45.7, "lon": 4.8}
IOS_HEADERS = {"X-Limit-U": "ada", "X-Limit-D": "ada"}


def is_kept_by_owntracks_ios(response):
    return not (response.is_success or response.is_client_error)


def get_sample_times(harness):
    records = map(json.loads, harness.log.records[0])
    return [record["time"] for record in records if record["kind"] == "sample"]


@pytest.mark.parametrize(
    ("auth", "expected_detail"),
    [
        (("ada", SECRET), "token"),
        (("bob", "mistyped"), "token"),
        (None, "token"),
        (("a/b", TOKEN), "device must be"),
    ],
    ids=["secret not restored", "wrong secret", "authentication off", "invalid device"],
)
async def test_owntracks_keeps_a_fix_until_its_credentials_are_valid(
    http, harness, auth, expected_detail
):
    await enroll_device(harness.store, "bob", "bobs-secret")
    response = await http.post(OWNTRACKS_PATH, auth=auth, headers=IOS_HEADERS, json=FIX)
    assert is_kept_by_owntracks_ios(response)
    assert expected_detail in response.json()["detail"]
    assert get_sample_times(harness) == []

    await enroll_device(harness.store, "ada", SECRET)
    response = await http.post(OWNTRACKS_PATH, auth=("ada", SECRET), json=FIX)
    assert (response.status_code, get_sample_times(harness)) == (200, [START_S])


async def test_owntracks_keeps_a_fix_while_the_store_is_down(http, harness):
    async def raise_unavailable(*_):
        raise ServiceUnavailableError("Redis is unavailable")

    harness.store.read_fields = raise_unavailable
    response = await http.post(OWNTRACKS_PATH, auth=("ada", SECRET), json=FIX)
    assert is_kept_by_owntracks_ios(response)
    assert "not available" in response.json()["detail"]


@pytest.mark.parametrize("batch_size", [5_000, 3_000])
async def test_a_rate_limited_batch_is_stored_although_the_app_resends_all_of_it(
    harness, monkeypatch, batch_size
):
    clock_s = time.time()
    monkeypatch.setattr(SYSTEM_CLOCK, "get_time_ms", lambda: round(clock_s * 1000))
    settings = Settings(intake={"burst_samples": 10_000, "samples_per_s": 2})
    await enroll_device(harness.store, "ada", SECRET)
    async with start_web_server(harness.store, harness.log, settings) as http:

        async def send_batch(times):
            geometry = {"coordinates": [4.8, 45.7]}
            locations = [{"geometry": geometry, "properties": {"timestamp": t}} for t in times]
            return await http.post(
                "/api/v1/apps/overland?device=ada",
                headers=build_auth_header(SECRET),
                json={"locations": locations},
            )

        times = range(START_S, START_S + 10_000 + batch_size)
        for start in (0, 5_000):
            assert (await send_batch(times[start : start + 5_000])).status_code == 200
        status_codes = []
        while 200 not in status_codes and len(status_codes) < 4:
            clock_s += 1_000
            status_codes.append((await send_batch(times[10_000:])).status_code)
    assert status_codes == [429] * (batch_size // 2_000) + [200]
    assert get_sample_times(harness) == list(times)
