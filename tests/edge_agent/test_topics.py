"""Building and parsing MQTT topics."""

from itertools import permutations

import pytest
from paho.mqtt.client import topic_matches_sub

from edge_agent.topics import CLAIM_TOPIC, DeviceTopic, Topics, build_presence_topic, parse_topic

NAMES = ["v1", "operator", "hubbub", "bridges", "claim", "refill"]
SCOPES = [Topics(namespace) for namespace in [None, *NAMES]]


def test_scoped_and_unscoped_topics_have_the_documented_form():
    assert Topics("lyon").build_device_topic("ana", "ack") == "hubbub/lyon/v1/ana/ack"
    assert Topics().build_device_topic("ana", "ack") == "hubbub/v1/ana/ack"
    assert Topics().build_refill_topic("ana") == "hubbub/operator/ana/refill"


@pytest.mark.parametrize("topics", SCOPES)
def test_parse_topic_inverts_the_builders(topics):
    for device in [*NAMES, "_v1"]:
        samples_topic = topics.build_device_topic(device, "samples")
        assert parse_topic(samples_topic) == DeviceTopic(topics, device, "samples")
        assert parse_topic(topics.build_refill_topic(device)) == (topics, device, "refill")


def test_no_device_filter_matches_another_scope_or_an_operator_topic():
    for scope, other_scope in permutations(SCOPES, 2):
        for name in NAMES:
            foreign_topics = [
                other_scope.build_device_topic(name, "samples"),
                other_scope.build_refill_topic(name),
                scope.build_refill_topic(name),
                build_presence_topic(name),
                CLAIM_TOPIC,
            ]
            for topic in foreign_topics:
                assert not topic_matches_sub(scope.build_device_filter("+"), topic)
            assert not scope.build_device_topic(name, "task").startswith("hubbub/operator/")
