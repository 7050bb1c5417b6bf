"""Tests of households and shift workers."""

import polars as pl
import pytest

from edge_agent.errors import HubbubError
from simulator import CityPlan, Simulation

DAY_MS = 86_400_000
MONDAY_MS = 1_772_409_600_000
WEEK = MONDAY_MS, MONDAY_MS + 7 * DAY_MS


@pytest.fixture(scope="module")
def simulation():
    return Simulation(120, 1, MONDAY_MS, CityPlan(household_size=(2, 6), shift_worker_share=0.6))


def test_a_household_shares_one_home(simulation):
    homes = simulation.get_phones().group_by("household", "home_lat", "home_lon").len()
    assert homes["household"].is_unique().all()
    assert homes["home_lat", "home_lon"].is_unique().all()
    assert set(homes.sort("household")["len"][:-1]) == {2, 3, 4, 5, 6}


@pytest.mark.parametrize(("shift", "start_hour"), [("early", 6), ("late", 14), ("night", 22)])
def test_shift_workers_work_five_shifts_of_eight_hours(simulation, shift, start_hour):
    workers = simulation.get_phones().filter(shift=shift)
    stays = simulation.stays(*WEEK).join(workers, "device").filter(place_kind="office")
    shifts = stays.filter(pl.col("start").dt.epoch("ms") > MONDAY_MS)
    assert len(shifts) == 5 * len(workers) > 25
    start_hours = shifts["start"].dt.hour() + shifts["start"].dt.minute() / 60
    assert start_hours.median() == pytest.approx(start_hour, abs=0.2)
    assert (shifts["end"] - shifts["start"]).dt.total_minutes().median() == pytest.approx(
        480, abs=15
    )


def test_night_workers_sleep_by_day_and_move_continuously(simulation):
    workers = simulation.get_phones().filter(shift="night", sleeps=False)
    samples = simulation.samples(MONDAY_MS, MONDAY_MS + 2 * DAY_MS, truth=True)
    samples = samples.join(workers, "device", maintain_order="left")
    morning = samples.filter(pl.col("time").dt.hour().is_between(8, 13))
    assert morning["true_lat"].equals(morning["home_lat"])
    assert morning["true_db"].max() < 35
    at_day_boundary = samples.filter(pl.col("time").dt.hour().is_between(3, 4))
    positions = at_day_boundary.group_by("device", pl.col("time").dt.date()).agg(
        pl.col("true_lat").n_unique()
    )
    assert set(positions["true_lat"]) == {1}


@pytest.mark.parametrize("options", [{"household_size": (3, 2)}, {"shift_worker_share": 30}])
def test_invalid_option_is_named(options):
    with pytest.raises(HubbubError, match=next(iter(options))):
        CityPlan(**options)
