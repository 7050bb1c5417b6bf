"""Alerts in the live pipeline: stations, restarts, erasure, and delivery to a loopback webhook."""

import base64
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h3
import pytest

from deploy.servers import LOOPBACK
from edge_agent.errors import HubbubError
from stream_processor.messaging import webhook
from stream_processor.model.localtime import HOUR_MS
from stream_processor.settings import Settings
from stream_processor.settings.sources import parse_settings
from stream_processor.storage.history.tables import ALERTS
from stream_processor.storage.history_reader import open_history
from stream_processor.views.client import Client
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    make_sample_table,
    run_replay,
    wait_until,
)

SECRET = "s3cr3t"


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 204. None means no answer."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), ReceiverHandler)
        self.statuses, self.requests, self.accepted = [], [], []
        self.is_closing = threading.Event()
        self.url = f"http://hubbub:{SECRET}@{LOOPBACK}:{self.server_port}/{SECRET}"


class ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        self.server.requests.append(self.headers)
        if status is None:
            self.server.is_closing.wait()
            return
        if status == 204:
            self.server.accepted.append(body)
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *arguments):
        """Write no access log."""


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()


def make_loud_samples(slots, lat=48.85, device_count=6):
    return make_sample_table(
        [
            {"device": f"{lat}-{index}", "time": 300 * slot + index, "lat": lat, "lon": 2.35}
            | {"noise_db": 90.0 + index}
            for slot in slots
            for index in range(device_count)
        ]
    )


async def read_published(harness):
    alerts = await Client(harness.store).snapshot("alerts")
    return [alert["properties"] for alert in alerts.values()]


async def wait_for_requests(harness, receiver, count):
    async def has_requests():
        harness.clock.now_ms += 1000
        return len(receiver.requests) >= count

    await wait_until(has_requests)
    await harness.wait_until_caught_up()


async def test_each_alert_is_delivered_once_through_failures_and_restarts(
    receiver, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(webhook, "TIMEOUT_S", 1.5)
    harness = PipelineHarness(Settings(alerts={"webhook_url": receiver.url}))
    receiver.statuses = [302, None, *[500] * 1000]
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
        await harness.send(make_loud_samples(range(3)))
        await wait_for_requests(harness, receiver, 3)
    assert receiver.accepted == []

    receiver.statuses, request_count = [], len(receiver.requests)
    async with harness.run_crowd_stage():
        await wait_for_requests(harness, receiver, request_count + 1)
        (alert,) = await read_published(harness)
        await harness.send(make_loud_samples(range(3, 6)))  # The alert continues.
        await harness.wait_until_caught_up()
    await harness.send(make_loud_samples(range(6, 9), lat=48.9))
    results = await harness.query_caught_up_results()

    assert [body["alert"] for body in receiver.accepted] == results.alerts["alert"].to_list()
    assert receiver.accepted[0].items() >= (alert | {"namespace": "hubbub"}).items()
    assert "above the limit of 80 dB" in receiver.accepted[0]["text"]
    headers = receiver.requests[0]
    assert headers["Idempotency-Key"] == alert["alert"]
    assert base64.b64decode(headers["Authorization"].split()[1]) == f"hubbub:{SECRET}".encode()
    assert "status 302" in caplog.text
    assert SECRET not in caplog.text + json.dumps(results.summary) + repr(harness.settings)
    files = [path for path in harness.store.history_path.rglob("*") if path.is_file()]
    assert files
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


async def test_a_rejected_alert_does_not_block_the_others(receiver):
    harness = PipelineHarness(Settings(alerts={"webhook_url": receiver.url}))
    harness.clock.now_ms, receiver.statuses = START_MS + HOUR_MS, [400]
    for lat in (48.8, 48.9):
        await harness.send(make_loud_samples(range(3), lat))
    async with harness.run_crowd_stage():
        await wait_for_requests(harness, receiver, 3)
    rejected_id, *accepted_ids = (headers["Idempotency-Key"] for headers in receiver.requests)
    assert accepted_ids.index(rejected_id) == 1


async def test_a_new_receiver_does_not_get_old_alerts(receiver):
    harness = PipelineHarness()
    await harness.send(make_loud_samples(range(3)))
    assert len((await harness.query_caught_up_results()).alerts) == 1
    harness.settings = Settings(alerts={"webhook_url": receiver.url})
    await harness.query_caught_up_results()
    assert receiver.requests == []


@pytest.mark.parametrize("url", [f"ftp://host/{SECRET}", f"http://host:x/{SECRET}", SECRET])
def test_an_invalid_url_is_refused_without_showing_it(url):
    with pytest.raises(HubbubError, match=r"^setting alerts\.webhook_url: it must be an .* URL$"):
        parse_settings({"alerts.webhook_url": url})


async def test_an_erasure_and_a_restart_do_not_change_a_published_alert():
    harness = PipelineHarness()
    await harness.send(make_loud_samples(range(4)))
    await harness.query_caught_up_results()
    expected = await read_published(harness)
    await harness.send_command("erasure", "48.85-5")
    results = await harness.query_caught_up_results()
    assert results.exposure["device"].n_unique() == 5
    assert [alert["devices"] for alert in expected] == [6]
    assert await read_published(harness) == expected


async def test_an_alert_moves_to_a_wide_cell_once_its_location_is_a_known_residence():
    async def read_resolutions(samples):
        await harness.send(samples)
        await harness.wait_until_caught_up()
        return [h3.get_resolution(alert["cell"]) for alert in await read_published(harness)]

    harness = PipelineHarness(Settings(timezone="UTC"))
    party = make_loud_samples(range(20 * 12, 21 * 12))
    night = make_loud_samples(range(21 * 12, 32 * 12)).with_columns(noise_db=None)
    async with harness.run_crowd_stage():
        assert await read_resolutions(party) == [10]
        assert await read_resolutions(night.cast(party.schema)) == [9]
    stored = (await open_history(harness.store)).read_rows(ALERTS)
    assert [h3.get_resolution(cell) for cell in stored["cell"]] == [9]


async def test_a_station_that_reports_late_alerts_and_is_erased():
    harness = PipelineHarness(Settings(stations={"public": ["meter"]}))
    reports = make_sample_table(
        [
            {"device": "meter", "time": 3600 * hour, "lat": 48.8, "lon": 2.3, "noise_db": level_db}
            for hour, level_db in enumerate([60.0, 60.0, 60.0, 88.0])
        ]
    )
    async with harness.run_crowd_stage():
        await harness.send(reports.head(3))
        await harness.send(make_loud_samples([47], device_count=1))  # at the end of that hour
        await harness.wait_until_caught_up()
        await harness.send(reports.tail(1))
        await harness.wait_until_caught_up()
        expected = run_replay(reports, harness.settings).alerts
        assert (await harness.query_results()).alerts.equals(expected)
        assert [alert["station"] for alert in await read_published(harness)] == ["meter"]

        await harness.send_command("erasure", "meter")
        await harness.wait_until_caught_up()
    assert await read_published(harness) == []
    assert (await harness.query_results()).alerts.is_empty()
