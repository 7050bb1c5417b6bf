"""Readers and writers of every supported file format."""

from stream_processor.formats.options import ReadOptions
from stream_processor.formats.reading import read, read_batches
from stream_processor.formats.rows import REJECTED_COLUMNS, SampleBatch

__all__ = ["REJECTED_COLUMNS", "ReadOptions", "SampleBatch", "read", "read_batches"]
