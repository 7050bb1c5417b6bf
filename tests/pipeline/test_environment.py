"""The live views classify stays as a replay does."""

from polars.testing import assert_frame_equal

from stream_processor.queries.devices import query_device_tables
from stream_processor.settings import Settings
from tests.support.environment import make_museum_visits
from tests.support.pipeline_harness import PipelineHarness, assert_published, run_replay


async def test_participant_sees_the_crowd_evidence_once_the_poi_is_published():
    harness, samples = PipelineHarness(Settings(timezone="UTC")), make_museum_visits(10)

    async def query_stays():
        return (await query_device_tables(harness.store, harness.settings, "visitor-3")).stays

    await harness.send(samples)
    assert (await query_stays())["environment"].to_list() == ["indoor private"]
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
    expected = run_replay(samples, harness.settings)
    await assert_published(harness.store, expected)
    assert_frame_equal(await query_stays(), expected.stays.filter(device="visitor-3"))
    assert (await query_stays())["environment"].to_list() == ["indoor public"]
