"""Tests of the POIs of a simulated city, and of `hubbub evaluate pois`."""

from itertools import pairwise

import numpy as np
import polars as pl
from click.testing import CliRunner

from hubbub.commands.evaluate.pois import command
from simulator import Simulation
from stream_processor.analytics.poi import PoiIndex
from stream_processor.batch.replay import Replay
from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import STAY_DTYPE, concatenate_records
from stream_processor.settings import Settings
from tests.analytics.poi.factories import (
    MIDNIGHT_MS,
    compute_pois,
    draw_gaussian_positions,
    make_check_ins,
    to_degrees,
)


def test_ids_are_stable_over_a_month():
    samples = Simulation(150, 0, MIDNIGHT_MS).samples(MIDNIGHT_MS, MIDNIGHT_MS + 30 * DAY_MS)
    batch = SampleBatch(samples, pl.DataFrame(schema=REJECTED_COLUMNS))
    stays = concatenate_records(Replay([batch], Settings()).devices.stays, STAY_DTYPE)
    stays["received_day"] = days = (stays["end"] - MIDNIGHT_MS) // DAY_MS

    index, live, recomputed = PoiIndex(Settings()), [], []
    for day in range(30):
        index.put_stays(stays[days == day])
        index.expire_visits(max(0, day - 13))
        live.append(index.build_table())
        recomputed.append(compute_pois(stays[(days <= day) & (days >= day - 13)]))

    shares = {
        "live": compute_changed_id_share(live),
        "recomputed": compute_changed_id_share(recomputed),
    }
    print(shares)
    assert shares["live"] < 0.01
    assert shares["recomputed"] < 0.05


def compute_changed_id_share(tables):
    """Return the share of POIs whose match on the next day, within about 15 m, has another id."""
    changed = []
    for today, tomorrow in pairwise(tables):
        pairs = today.join(tomorrow, how="cross").filter(
            (pl.col("lat") - pl.col("lat_right")).abs() < 1.4e-4,
            (pl.col("lon") - pl.col("lon_right")).abs() < 2e-4,
        )
        changed += list(pairs["poi"] != pairs["poi_right"])
    assert len(changed) > 300
    return float(np.mean(changed))


def test_evaluate_scores_venues_or_repeats_the_papers_experiment(tmp_path):
    venues = np.arange(4) * 500
    positions_m = draw_gaussian_positions(np.random.default_rng(0), 120, 8, np.repeat(venues, 30))
    check_ins = make_check_ins(range(120), "Cafe", positions_m)
    check_ins.select("device", "lat", "lon", "label", time=pl.col("time") // 1000).write_csv(
        tmp_path / "town.csv"
    )
    paper_output = CliRunner().invoke(command, [str(tmp_path)], catch_exceptions=False).output
    assert paper_output.count("DBSCAN-E") == 4

    lat, lon = to_degrees([*venues, 9000])
    pl.DataFrame({"lat": lat, "lon": lon}).write_csv(tmp_path / "town_venues.csv")
    score_output = CliRunner().invoke(command, [str(tmp_path)], catch_exceptions=False).output
    assert "|Hubbub|15|4|1.000|0.800|0.889|" in score_output.replace(" ", "")
