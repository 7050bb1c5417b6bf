"""A change to a stored dtype needs a new version and a migration."""

import zlib

import numpy as np
import pytest

from stream_processor.analytics.device.state import DEVICE_STATE_DTYPE, STATE_PART_FIELDS
from stream_processor.model.records import SAMPLE_DTYPE
from stream_processor.storage.history.columns import convert_to_frame, convert_to_records
from stream_processor.storage.migrations import format_1_layouts
from stream_processor.storage.versions import STATE_PART_VERSIONS

LAYOUT_CHECKSUMS = {
    ("identity", 1): 0x2B8641DC,
    ("mobility", 1): 0x91087C71,
    ("environment", 1): 0xFB446758,
    ("noise", 1): 0xF86E4E76,
    ("exposure", 1): 0xA3235C67,
}


def describe_layout(dtype):
    """Field names are not stored, so only types and shapes count."""
    if dtype.subdtype:
        return [describe_layout(dtype.subdtype[0]), dtype.subdtype[1]]
    return [describe_layout(dtype[name]) for name in dtype.names] if dtype.names else dtype.str


def test_mode_and_indoor_are_missing_in_format_1_and_are_decoded_in_parquet():
    old_samples = np.zeros(2, format_1_layouts.SAMPLE_DTYPE)
    samples = format_1_layouts.convert_records(old_samples, SAMPLE_DTYPE)
    samples["mode"][1], samples["indoor"][1] = 3, 0
    frame = convert_to_frame(samples)
    assert frame["mode", "indoor"].rows() == [(None, None), ("rail", False)]
    assert convert_to_records(frame, SAMPLE_DTYPE).tobytes() == samples.tobytes()


def test_every_state_field_belongs_to_one_versioned_part():
    assert STATE_PART_FIELDS.keys() == STATE_PART_VERSIONS.keys()
    fields = [name for names in STATE_PART_FIELDS.values() for name in names]
    assert sorted(fields) == sorted(DEVICE_STATE_DTYPE.names)


@pytest.mark.parametrize(("part", "version"), STATE_PART_VERSIONS.items())
def test_a_state_part_has_the_layout_of_its_version(part, version):
    layout = [
        (DEVICE_STATE_DTYPE.names.index(name), describe_layout(DEVICE_STATE_DTYPE[name]))
        for name in STATE_PART_FIELDS[part]
    ]
    assert zlib.crc32(repr(layout).encode()) == LAYOUT_CHECKSUMS[part, version]
