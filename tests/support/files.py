"""Helpers that write input files and inspect the samples read from them."""

import io
import zipfile
from datetime import UTC, datetime

import polars as pl

from stream_processor.formats import ReadOptions, SampleBatch, read_batches


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def build_zip(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_combined_batch(*paths, **options):
    """Read `paths` and concatenate all batches."""
    batches = list(read_batches(paths, ReadOptions(**options)))
    return SampleBatch(
        pl.concat(batch.samples for batch in batches),
        pl.concat(batch.rejected for batch in batches),
        [command for batch in batches for command in batch.commands],
        sum(batch.skipped for batch in batches),
    )


def get_rejection_reasons(batch):
    return dict(batch.rejected.select("line", "reason").iter_rows())


def get_sample_dicts(batch):
    """Return the samples of `batch` as dicts without null values."""
    rows = batch.samples.to_dicts()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]
