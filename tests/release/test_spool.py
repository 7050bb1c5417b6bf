"""The agent's spool of release 0.1.0 loads completely."""

import json
import shutil
from collections import Counter

from edge_agent.spool import Spool
from tests.release.stored_data import FIXTURE_DIRECTORY, MANIFEST


def test_spool_returns_every_sample_and_detects_duplicates(tmp_path):
    expected = MANIFEST["spooled"]
    path = tmp_path / "spool.sqlite"
    shutil.copyfile(FIXTURE_DIRECTORY / "spool.sqlite", path)
    with Spool(path) as spool:
        assert spool.counts == Counter(device for device, _ in expected)
        for device in spool.counts:
            samples = [
                json.loads(sample) for sample in spool.read_oldest_samples(device, 100).values()
            ]
            assert samples == [
                sample for sample_device, sample in expected if sample_device == device
            ]
        assert spool.add_samples(expected) == Counter()
