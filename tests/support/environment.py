"""Samples for the tests of the environment's evidence."""

import polars as pl

from tests.analytics.device.factories import (
    POSITION_A,
    make_fixes,
    make_fixes_with_levels,
    make_frame,
)

NOON = 12 * 60


def make_museum_visits(visitor_count, duration_min=90):
    """Return a quiet, lit stay at one position for each visitor, who then drives away."""
    tracks = []
    for visitor in range(visitor_count):
        start, end = 9 * 60 + visitor, 9 * 60 + visitor + duration_min
        rows = make_fixes_with_levels(
            POSITION_A, range(start, end + 1, 5), 38, accuracy_m=30, light_lux=200
        )
        rows += make_fixes(
            range(end + 2, end + 8), lambda minute, end=end: (0, 500 * (minute - end))
        )
        tracks.append(make_frame(rows).with_columns(device=pl.lit(f"visitor-{visitor}")))
    return pl.concat(tracks)
