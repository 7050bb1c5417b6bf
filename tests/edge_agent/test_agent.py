"""The agent's retry and batching logic, with a fake connection and a fake clock."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from edge_agent import agent as agent_module
from edge_agent.agent import BATCH_SAMPLES, INITIAL_RESEND_TIMEOUT_S, MAX_BATCHES_IN_FLIGHT, Agent
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import Message
from edge_agent.spool import Spool

START_S = 1_700_000_000


class FakeConnection:
    is_connected, connection_count, broker = True, 1, "the broker"
    denied_topics, last_error = frozenset(), "the broker does not respond"

    def __init__(self):
        self.published, self.received = [], []

    def subscribe(self, topic, required):
        pass

    def publish(self, topic, payload):
        self.published.append((topic, payload))

    def receive_messages(self, timeout_s):
        messages, self.received = self.received, []
        return messages


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s, time=lambda: START_S)
    monkeypatch.setattr(agent_module, "time", clock)
    return clock


@pytest.fixture
def agent(tmp_path, clock):
    with Spool(tmp_path / "spool") as spool:
        yield Agent(FakeConnection(), spool, "a")


def add_samples(agent, indexes, device="a"):
    agent.add_samples((device, {"time": START_S + index}) for index in indexes)


def poll_batches(agent):
    agent.poll_connection(0)
    published, agent.connection.published = agent.connection.published, []
    return [
        [sample["time"] - START_S for sample in json.loads(payload)] for _, payload in published
    ]


def receive_ack(agent, stored=(), device="a", **fields):
    payload = json.dumps({"stored": [START_S + index for index in stored], **fields}).encode()
    agent.connection.received.append(Message(f"hubbub/v1/{device}/ack", payload))
    agent.poll_connection(0)


def test_only_unacknowledged_samples_are_resent(agent, clock):
    add_samples(agent, [2, 0, 1])
    assert poll_batches(agent) == [[0, 1, 2]]
    receive_ack(
        agent,
        [0],
        refused=[{"time": START_S + 1, "reason": "no"}, {"time": None, "reason": "junk"}],
    )
    assert poll_batches(agent) == []
    clock.now_s += INITIAL_RESEND_TIMEOUT_S
    assert poll_batches(agent) == [[2]]
    receive_ack(agent, [0, 2])
    assert (agent.stored_count, agent.rejection_counts, agent.backlog) == (2, {"no": 1}, 0)


def test_resend_timeout_backs_off_exponentially(agent, clock):
    add_samples(agent, [0])
    send_times_s = []
    for clock.now_s in range(200):
        send_times_s += [clock.now_s] * len(poll_batches(agent))
    assert send_times_s == [0, 5, 15, 35, 75, 135, 195]


def test_resend_timeout_allows_for_queued_batches(agent, clock):
    for device in range(40):
        add_samples(agent, range(BATCH_SAMPLES), str(device))
    assert len(poll_batches(agent)) == 40
    clock.now_s = INITIAL_RESEND_TIMEOUT_S
    assert len(poll_batches(agent)) == 1


def test_retry_after_pauses_the_device(agent, clock):
    add_samples(agent, [0, 1])
    poll_batches(agent)
    receive_ack(agent, [0], retry_after_s=100)
    add_samples(agent, [2])
    clock.now_s = 99
    assert poll_batches(agent) == []
    agent.check_progress(10)
    clock.now_s = 100
    assert poll_batches(agent) == [[1, 2]]


def test_backlog_is_sent_in_order_one_batch_at_a_time(agent):
    add_samples(agent, range(BATCH_SAMPLES + 2))
    assert poll_batches(agent) == [list(range(BATCH_SAMPLES))]
    assert poll_batches(agent) == []
    receive_ack(agent, range(BATCH_SAMPLES))
    assert poll_batches(agent) == [[BATCH_SAMPLES, BATCH_SAMPLES + 1]]


def test_reconnection_resends_immediately(agent):
    add_samples(agent, [0])
    poll_batches(agent)
    agent.connection.connection_count += 1
    assert poll_batches(agent) == [[0]]


def test_batches_in_flight_are_bounded_without_a_bridge(agent, clock):
    agent.add_samples((f"phone-{index}", {"time": START_S}) for index in range(10_000))
    for clock.now_s in (0, 100, 200):
        agent.poll_connection(0)
    assert len({topic for topic, _ in agent.connection.published}) == MAX_BATCHES_IN_FLIGHT
    with pytest.raises(HubbubError, match="is the bridge running"):
        agent.check_progress(60)


@pytest.mark.parametrize("payload", [b"", b"[]", b'{"stored": [NaN]}', b'{"stored": [1e999]}'])
def test_malformed_or_foreign_ack_deletes_no_sample(agent, payload):
    add_samples(agent, [0])
    poll_batches(agent)
    agent.connection.received += [
        Message(f"hubbub/v1/a/{channel}", payload) for channel in ("ack", "task")
    ]
    receive_ack(agent, [0], device="b")
    assert agent.backlog == 1


def test_offline_device_sends_its_backlog_when_online(agent):
    agent.set_offline({"a"})
    add_samples(agent, [0, 1])
    assert poll_batches(agent) == []
    agent.set_offline(set())
    assert poll_batches(agent) == [[0, 1]]


def test_import_loads_neither_numpy_nor_numba_nor_the_stream_processor():
    code = """
import sys
import edge_agent.delivery, edge_agent.sampler, edge_agent.sensors.light
import edge_agent.sensors.position
print(sorted({"numpy", "numba", "stream_processor"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
