"""Every operator tolerates repeated events, and continues from a checkpoint."""

import functools
import pickle
from typing import Any, NamedTuple

import pytest

from stream_processor.analytics.operators.alerts import AlertOperator
from stream_processor.analytics.operators.calibration import CalibrationOperator
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.analytics.operators.noise_windows import NoiseWindowOperator
from stream_processor.analytics.operators.pois import PoiOperator
from stream_processor.batch.replay import Replay
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.model.events import PoiTypesRequested, ReadingBlock, VisitsChanged
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import STAY_DTYPE, concatenate_records
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from tests.release.stored_data import FIXTURE_DIRECTORY
from tests.support.pipeline_harness import START_MS

SETTINGS = Settings(privacy={"min_devices": 3})


class Case(NamedTuple):
    create_operator: Any
    events: list
    get_rows: Any


@functools.cache
def build_cases():
    replay = Replay(read_batches([FIXTURE_DIRECTORY / "recording"], ReadOptions()), SETTINGS)
    ranges = [TimeRange(START_MS + day * DAY_MS, START_MS + (day + 1) * DAY_MS) for day in range(3)]
    history, devices = replay.noise_history, replay.devices
    blocks = [ReadingBlock(day, history.get_readings(day.start_ms, day.end_ms)) for day in ranges]
    visits = VisitsChanged(concatenate_records(devices.stays, STAY_DTYPE), devices.check_ins)
    return {
        "pois": Case(
            PoiOperator, [visits, PoiTypesRequested()], lambda update: update.table.rows()
        ),
        "calibration": Case(CalibrationOperator, blocks, lambda array: array.tolist()),
        "noise map": Case(NoiseMapOperator, blocks, lambda whole: whole.cells.rows()),
        "windows": Case(NoiseWindowOperator, blocks, lambda update: update.clusters.tolist()),
        "alerts": Case(AlertOperator, blocks, lambda table: table.rows()),
    }


@pytest.fixture(params=["pois", "calibration", "noise map", "windows", "alerts"])
def case(request):
    return build_cases()[request.param]


def compute_rows(case, operator, events):
    operator.apply(events)
    rows = case.get_rows(operator.compute())
    assert rows
    return rows


def test_repeated_events_change_nothing(case):
    expected = compute_rows(case, case.create_operator(SETTINGS), case.events)
    assert compute_rows(case, case.create_operator(SETTINGS), 2 * case.events) == expected


def test_a_pickled_operator_continues_with_the_same_result(case):
    expected = compute_rows(case, case.create_operator(SETTINGS), case.events)
    operator = case.create_operator(SETTINGS)
    operator.apply(case.events[:-1])
    assert compute_rows(case, pickle.loads(pickle.dumps(operator)), case.events[-1:]) == expected
