"""The choice of brokers for a partition's added replicas."""

from collections import Counter

from stream_processor.messaging.kafka_admin import select_replicas


def test_replicas_use_distinct_racks():
    racks = {1: "a", 2: "a", 3: "b", 4: "b", 5: "c", 6: "c"}
    for partition in range(12):
        replicas = select_replicas(2, partition, racks)
        assert replicas[0] == 2
        assert sorted(racks[broker] for broker in replicas) == ["a", "b", "c"]


def test_replicas_are_balanced_without_racks():
    racks = dict.fromkeys(range(1, 6))
    followers = Counter(
        broker for index in range(12) for broker in select_replicas(1, index, racks)[1:]
    )
    assert followers == {2: 6, 3: 6, 4: 6, 5: 6}


def test_two_brokers_give_two_replicas():
    assert select_replicas(2, 0, {1: None, 2: None}) == [2, 1]
