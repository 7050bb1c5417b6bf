"""Task areas, and their effect on the sampling interval."""

import random
import threading
import time
from types import SimpleNamespace

import shapely

from edge_agent.sampler import run_sampler
from edge_agent.sensors.position import FixedPosition
from edge_agent.tasks import Area, Task, get_sampling_interval_s

RING = shapely.Point(2, 48).buffer(1).difference(shapely.box(1.6, 47.6, 2.2, 48.5))
SHAPE = shapely.MultiPolygon([RING, shapely.box(3.1, 47, 3.5, 49)])
AREA = Area.model_validate_json(shapely.to_geojson(SHAPE))


def make_noise_task(start=0, end=2e10):
    fields = {"campaign": "c", "categories": [], "price": 1}
    return Task(asks_for="noise", area=AREA, start=start, end=end, interval_s=1, **fields)


def test_containment_agrees_with_shapely():
    rng = random.Random(0)
    for lat, lon in ((rng.uniform(46.8, 49.2), rng.uniform(0.8, 3.8)) for _ in range(1000)):
        assert AREA.contains(lat, lon) == shapely.contains_xy(SHAPE, lon, lat)


def test_area_may_span_the_antimeridian():
    area = Area(coordinates=[[[(179, 0), (-179, 0), (-179, 2), (179, 2), (179, 0)]]])
    assert [area.contains(1, lon) for lon in (179.5, -179.5, 178, 0)] == [True, True, False, False]


def test_noise_task_shortens_the_interval_only_in_its_area_and_period():
    cases = [(15, 48, 2.5), (25, 48, 2.5), (15, 10, 10), (15, None, None)]
    intervals_s = [get_sampling_interval_s([make_noise_task(10, 20)], 300, *case) for case in cases]
    assert intervals_s == [1, 300, 300, 300]


def test_sampler_uses_the_interval_of_its_task():
    stop, recorded = threading.Event(), []

    def add_samples(samples):
        recorded.extend(samples)
        if len(recorded) == 2:
            stop.set()

    def poll_connection(timeout_s):
        time.sleep(max(timeout_s, 0))

    agent = SimpleNamespace(
        tasks={"a": [make_noise_task()]},
        has_backlog=False,
        add_samples=add_samples,
        poll_connection=poll_connection,
    )
    timeout_timer = threading.Timer(20, stop.set)
    timeout_timer.start()
    run_sampler(agent, "a", [FixedPosition(48, 2.5)], stop, interval_s=300)
    timeout_timer.cancel()
    assert len(recorded) == 2
