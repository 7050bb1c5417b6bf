"""Tests of `hubbub evaluate modes`."""

import polars as pl
import pytest

from edge_agent.errors import HubbubError
from stream_processor.evaluation.modes import build_labeled_intervals, find_labeled_files
from tests.analytics.device.factories import make_frame, to_time
from tests.analytics.mobility.factories import make_route
from tests.evaluation.test_device_methods import run_evaluate


def test_scores_are_shares_of_labeled_travel_time(tmp_path):
    rows = make_route([(1.4, 10), (13, 30)], step_s=60, has_stays=False)
    make_frame(rows).write_csv(tmp_path / "samples.csv")
    # The drive's last ten minutes are mislabeled, and five more have a label without a mode.
    labels = [(0, 10, "walk"), (10, 25, "Bus"), (25, 30, "boat"), (30, 40, "train")]
    truth = [("ana", to_time(start), to_time(end), mode) for start, end, mode in labels]
    columns = ["device", "start", "end", "mode"]
    pl.DataFrame(truth, columns, orient="row").write_csv(tmp_path / "truth.csv")
    scores = {row[0]: row[1] for row in run_evaluate("modes", tmp_path) if row}
    assert float(scores["hubbub"]) == pytest.approx(25 / 35, abs=0.001)
    assert float(scores["always road"]) == pytest.approx(15 / 35, abs=0.001)


def test_missing_or_unrelated_labels_are_errors(tmp_path):
    with pytest.raises(HubbubError, match="specify the labels with --truth"):
        find_labeled_files(tmp_path, None)
    truth = pl.DataFrame({"device": ["bo"], "start": 0, "end": 2**41, "mode": "road"})
    with pytest.raises(HubbubError, match="no travel in the samples has a label"):
        build_labeled_intervals(make_frame(make_route([(13, 10)])), truth)
