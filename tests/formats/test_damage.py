"""A damaged file yields all of its rows or an error, and never loses rows silently."""

import gzip
import io
import subprocess
import sys
import zipfile

import polars as pl
import pyarrow.parquet as pq
import pytest

from edge_agent.errors import HubbubError
from stream_processor.formats.output import read_result
from stream_processor.formats.tables import read_table
from tests.support.files import build_zip, read_combined_batch, write_file

START_S = 1_710_410_400
TABLE = f"time,lat,lon\n{START_S},1,2\n"


def build_samples(row_count):
    return pl.select(
        time=pl.int_range(START_S, START_S + row_count),
        lat=1.5,
        lon=2.5,
        noise_db=pl.lit(50, pl.Int64),
        label=pl.lit("cafe"),
    )


def encode_parquet(table, **options):
    file = io.BytesIO()
    table.write_parquet(file, compression="uncompressed", **options)
    return file.getvalue()


def damage_page(content, row_group):
    """Overwrite the last 8 bytes of the noise_db column chunk in `row_group`."""
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(row_group).column(3)
    end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
    return content[: end - 8] + b"\xff" * 8 + content[end:]


@pytest.mark.parametrize("row_group", [0, 4])
def test_replay_refuses_a_damaged_parquet_page_with_one_message(tmp_path, row_group):
    content = encode_parquet(build_samples(600_000), row_group_size=120_000)
    path = write_file(tmp_path / "damaged.parquet", damage_page(content, row_group))
    command = [sys.executable, "-m", "hubbub", "replay", path, "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert message.startswith(f"Error: {path}: the Parquet data is truncated or damaged")


@pytest.mark.parametrize("read", [read_table, lambda path: read_result(path.parent, "stays", [])])
def test_table_readers_refuse_a_damaged_parquet_page_without_panic_output(tmp_path, capfd, read):
    content = encode_parquet(build_samples(100_000).with_columns(geometry=b""))
    with pytest.raises(HubbubError, match=r"stays\.parquet: .*damaged"):
        read(write_file(tmp_path / "stays.parquet", damage_page(content, 0)))
    assert capfd.readouterr().err == ""


def test_a_parquet_page_checksum_is_verified(tmp_path):
    file = io.BytesIO()
    pq.write_table(build_samples(3).to_arrow(), file, compression="none", write_page_checksum=True)
    path = write_file(tmp_path / "a.parquet", file.getvalue().replace(b"cafe", b"cage"))
    with pytest.raises(HubbubError, match="damaged"):
        read_combined_batch(path)


FILES = {
    "a.parquet": (encode_parquet(build_samples(40), row_group_size=20, statistics=False), 40),
    "a.csv.gz": (gzip.compress(TABLE.encode(), mtime=0) + gzip.compress(b"1710410401,1,2"), 2),
    "a.zip": (build_zip({"a.csv": TABLE, "b.csv": TABLE}), 2),
    "nested.zip": (
        build_zip({"a.zip": build_zip({"a.csv": TABLE}), "b.csv": TABLE}, zipfile.ZIP_STORED),
        2,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_no_damaged_byte_or_truncation_loses_rows_silently(tmp_path, capfd, name):
    content, row_count = FILES[name]
    offsets = range(0, len(content), 1 + len(content) // 300)
    variants = [
        content[:offset] + bytes([content[offset] ^ 0x7F]) + content[offset + 1 :]
        for offset in offsets
    ]
    variants += [content[:-size] for size in (1, 9, 22)]
    for index, variant in enumerate(variants):
        try:
            batch = read_combined_batch(write_file(tmp_path / name, variant))
        except HubbubError:
            continue
        has_file_error = batch.rejected["line"].has_nulls()
        assert has_file_error or len(batch.samples) + len(batch.rejected) == row_count, index
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.zip", "a.csv", "a.gpx"])
@pytest.mark.parametrize("content", [b"", bytes(100)], ids=["empty", "zeroed"])
def test_a_data_file_without_its_signature_is_rejected_in_a_directory(tmp_path, name, content):
    write_file(tmp_path / "intact.csv", TABLE)
    write_file(tmp_path / "notes.txt.gz", gzip.compress(b"Not a recording."))
    path = write_file(tmp_path / name, content)
    batch = read_combined_batch(tmp_path)
    assert (len(batch.samples), batch.rejected["file", "line"].rows()) == (1, [(str(path), None)])
