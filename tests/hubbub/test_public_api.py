"""The Python names in the user docs can be imported from their documented modules."""

import pkgutil

import pytest

DOCUMENTED_NAMES = [
    "hubbub:analyze",
    "hubbub:Settings",
    "hubbub:read",
    "hubbub:detect_stays",
    "hubbub:classify_environment",
    "hubbub:recruit",
    "hubbub:Client",
    "hubbub:HubbubError",
    "hubbub:cluster.HaversineDBSCAN",
    "hubbub.cluster:HaversineDBSCAN",
    "hubbub.cluster:HierarchicalDBSCAN",
    "hubbub.cluster:CompactClustering",
    "stream_processor.settings:Settings",
    "stream_processor.views.client:Client.connect",
    "stream_processor.views.client:Client.follow",
    "stream_processor.views.client:Client.snapshot",
    "stream_processor.views.client:Update.apply",
    "edge_agent.agent:open_agent",
    "edge_agent.sampler:run_sampler",
    "edge_agent.sensors.position:FixedPosition.read",
    "edge_agent.delivery:deliver",
    "simulator:CityPlan",
    "simulator:NoiseSource",
    "simulator:Simulation.samples",
    "simulator:Simulation.hours",
    "simulator:Simulation.stays",
    "simulator:Simulation.level_db",
    "deploy.stack:main",
]


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_documented_name_is_importable(name):
    assert callable(pkgutil.resolve_name(name))
