"""`/api/v1/pois` with `from` and `to`."""

from tests.support.pipeline_harness import START_MS, make_sample_table
from tests.support.web_fixtures import harness, http  # noqa: F401
from tests.support.web_server import wait_for_response


def make_visits(first_device, count, hour, level_db):
    """Return visits of 30 minutes to one cafe, each followed by a trip."""
    return [
        {
            "device": f"p{n}",
            "time": 3600 * hour + 300 * slot,
            "lat": 48.85 + 0.02 * max(slot - 6, 0),
            "lon": 2.35 + 1e-5 * (slot % 2),
            "noise_db": level_db + slot % 2 / 10,
        }
        for n in range(first_device, first_device + count)
        for slot in range(10)
    ]


async def test_a_period_has_only_its_own_complete_groups(harness, http):  # noqa: F811
    rows = make_visits(0, 5, 9, 60) + make_visits(3, 5, 12, 70) + make_visits(8, 3, 15, 80)
    await harness.send(make_sample_table(rows))
    await harness.query_caught_up_results()
    await wait_for_response(http, "/api/v1/pois", lambda response: response.json()["matched"])

    async def list_pois(**hours):
        parameters = {name: START_MS // 1000 + round(3600 * hour) for name, hour in hours.items()}
        response = await http.get("/api/v1/pois", params=parameters)
        return [feature["properties"] for feature in response.raise_for_status().json()["features"]]

    async def summarize_period(start_hour, end_hour):
        pois = await list_pois(**{"from": start_hour, "to": end_hour})
        return [(poi["devices"], poi["visits"], round(poi["laeq_db"])) for poi in pois]

    assert await list_pois(to=24) == await list_pois()
    assert await summarize_period(0, 24) == await summarize_period(9, 13) == [(8, 10, 67)]
    assert await summarize_period(9.9, 9.95) == [(5, 5, 60)]
    assert await summarize_period(10, 24) == [(5, 5, 70)]
    assert await summarize_period(13, 24) == await summarize_period(-48, -24) == []
    assert (await http.get("/api/v1/pois?from=2026-03-03&to=2026-03-02")).status_code == 422
    assert (await http.get("/api/v1/pois?from=0001-01-01&to=9999-01-01")).json()["matched"] == 1
