"""Encodes records as chunks: a tag byte, then their raw bytes or their deflated byte columns."""

import zlib
from collections.abc import Iterable

import numpy as np

from stream_processor.model.records import RecordArray

RAW_TAG, DEFLATED_TAG = b"r", b"z"
MIN_DEFLATED_COUNT = 8


def encode_records(records: RecordArray) -> bytes:
    """Return one chunk with all `records`."""
    if len(records) < MIN_DEFLATED_COUNT:
        return RAW_TAG + records.tobytes()
    byte_columns = np.frombuffer(records.tobytes(), np.uint8).reshape(len(records), -1).T
    return DEFLATED_TAG + zlib.compress(byte_columns.tobytes(), 1)


def decode_records(chunks: Iterable[bytes], dtype: np.dtype[np.void]) -> RecordArray:
    """Return the records of all `chunks`, in order, as a writable array of `dtype`."""
    buffer = bytearray()
    for chunk in chunks:
        if chunk[:1] == RAW_TAG:
            buffer += chunk[1:]
        else:
            byte_columns = np.frombuffer(zlib.decompress(chunk[1:]), np.uint8)
            buffer += byte_columns.reshape(dtype.itemsize, -1).T.tobytes()
    return np.frombuffer(buffer, dtype)


def split_into_bytes(records: RecordArray) -> list[bytes]:
    """Return each record's raw bytes, with no tag."""
    items: list[bytes] = records.view(f"V{records.itemsize}").tolist()
    return items
