"""Reading of directories, archives and invalid files, and the input limits."""

import bz2
import gzip
import io
import json
import logging
import lzma
import subprocess
import sys
import zipfile
from compression import zstd

import polars as pl
import pytest

from edge_agent.errors import HubbubError
from stream_processor.formats import ReadOptions, delimited, read_batches, reading
from tests.support.files import build_zip, get_sample_dicts, read_combined_batch, write_file

TABLE = "time,lat,lon\n1710410400,1,2\n"
RECORDS = json.dumps({"locations": [{"latitudeE7": 1, "longitudeE7": 2, "timestampMs": 17e11}] * 9})


def encode_parquet(table):
    file = io.BytesIO()
    table.write_parquet(file)
    return file.getvalue()


INVALID_FILES = {
    "a.bin": (bytes(range(256)), "neither a known format"),
    "a.txt": ("Dear diary, today I walked.\n", "no format that Hubbub knows"),
    "empty.csv": ("", "empty"),
    "a.json": ('{"name": "x", "version": 1}', "JSON of no known kind"),
    "a.kml": ('<?xml version="1.0"?><kml/>', "none of its points has a time"),
    "a.xml": ('<?xml version="1.0"?><osm/>', "root <osm>"),
    "a.docx": (build_zip({"[Content_Types].xml": ""}), "save its table as CSV"),
    "a.xlsx": (build_zip({"xl/workbook.xml": "<"}), "no workbook, or a damaged one"),
    "a.db": (b"SQLite format 3\0" + bytes(99), "an SQLite database"),
    "a.tgz": (gzip.compress(bytes(257) + b"ustar"), "a tar archive"),
    "a.csv": ("<!DOCTYPE html><title>Sign in</title>", "an HTML page"),
    "a.nmea": ("$GPGGA,100000,4812.0,N,01136.0,E,1,8,1,5,M,4,M,,\n", "no RMC sentence"),
    "truncated.tcx": ("<TrainingCenterDatabase><Track>", "truncated"),
    "truncated.csv.xz": (lzma.compress(TABLE.encode())[:-9], "truncated"),
    "truncated.json": (RECORDS[:-30], "truncated"),
    "truncated.gpx": ('<gpx><trk><trkseg><trkpt lat="1"', "truncated"),
    "truncated.csv.gz": (gzip.compress(TABLE.encode())[:-9], "truncated"),
    "truncated.zip": (build_zip({"a.csv": TABLE})[:-9], "truncated"),
    "truncated.parquet": (encode_parquet(pl.DataFrame({"time": [1]}))[:-9], "truncated"),
    "bzip2.zip": (build_zip({"a.csv": TABLE}, zipfile.ZIP_BZIP2), "unpack it first"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_unknown_or_truncated_file_gets_one_message(read_content, caplog, name):
    content, expected_message = INVALID_FILES[name]
    with pytest.raises(HubbubError, match=f"{name}.*: .*{expected_message}") as raised:
        read_content(name, content)
    assert "\n" not in str(raised.value)
    assert not caplog.records


def test_a_directory_may_contain_compressed_unrelated_and_invalid_files(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    compressed = gzip.compress(TABLE.encode())
    files = {
        "a+b.CSV": TABLE,
        "deep/c.csv.gz": compressed,
        "deep/d.zip": build_zip(
            {"e.zip": build_zip({"f.csv.gz": compressed}), "__MACOSX/._e": "\0"}
        ),
        ".git/g.csv": TABLE,
        "out/summary.json": "{}",
        "out/rejected.csv": "file,line,reason\n",
        "out/exposure.csv": "device,date,laeq_db\nz,2024-03-14,50\n",
        "README.md": TABLE,
        "photo.jpg": b"\xff\xd8\0",
        "truncated.gpx": INVALID_FILES["truncated.gpx"][0],
    }
    for name, content in files.items():
        write_file(tmp_path / name, content)
    batch = read_combined_batch(tmp_path)
    assert batch.samples["device"].to_list() == ["a_b", "c", "f"]
    assert batch.rejected["file", "line"].rows() == [(str(tmp_path / "truncated.gpx"), None)]
    warning, notice = caplog.messages
    assert "truncated.gpx: the XML is truncated" in warning
    assert "README.md" not in notice
    assert "photo.jpg" in notice


def test_an_empty_or_missing_path_is_an_error(tmp_path):
    for path, expected_message in ((tmp_path, "no recording"), (tmp_path / "x", "no such file")):
        with pytest.raises(HubbubError, match=expected_message):
            read_combined_batch(path)


def test_symlinked_directories_are_read_once(tmp_path):
    write_file(tmp_path / "elsewhere/a.csv", TABLE)
    (directory := tmp_path / "data").mkdir()
    (directory / "link").symlink_to(tmp_path / "elsewhere")
    (directory / "loop").symlink_to(directory)
    assert len(read_combined_batch(directory).samples) == 1


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, zstd.compress])
def test_other_compression_formats_are_read(read_content, compress):
    assert read_content("ann.csv.xz", compress(TABLE.encode())).samples["device"][0] == "ann"


def test_noise_and_position_files_of_one_device_are_merged(tmp_path):
    noise = write_file(
        tmp_path / "noise.csv", "device,time,noise\nmic,1710410400,60\nmic,1710410401,61"
    )
    for paths in ([noise, write_file(tmp_path / "gps.csv", TABLE)], [tmp_path]):
        rows = sorted(
            get_sample_dicts(read_combined_batch(*paths, device="ann")),
            key=lambda row: row.pop("time"),
        )
        merged = {"device": "ann", "lat": 1, "lon": 2, "noise_db": 60}
        assert rows == [merged, merged, {"device": "ann", "noise_db": 61}]


def test_batch_size_is_bounded_and_progress_increases_to_one(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 15_000)
    monkeypatch.setattr(reading, "BATCH_ROWS", 2_000)
    path = write_file(tmp_path / "t.csv", TABLE + "1710410400,1,2\n" * 19_999)
    fractions = []
    sizes = [len(batch.samples) for batch in read_batches([path], ReadOptions(), fractions.append)]
    assert sum(sizes) == 20_000
    assert max(sizes) <= 3_001
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.5
    assert fractions[-1] == 1


def build_nested_zip(depth):
    return build_zip({"a.zip": build_nested_zip(depth - 1)}) if depth else TABLE


def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    blank_lines = gzip.compress(b"\n" * 20_000_000)
    entities = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(9))
    oversized_files = {
        "bomb.csv.gz": (gzip.compress(TABLE.encode()) + blank_lines * 200, "times its size"),
        "bomb.zip": (build_zip({"a.csv": b"\n" * 30_000_000}), "times its size"),
        "bomb.parquet": (
            encode_parquet(pl.select(time=pl.repeat(1, 20_000_000))),
            "times its size",
        ),
        "bomb.xlsx": (build_zip({"xl/workbook.xml": b" " * 30_000_000}), "times its size"),
        "laughs.kml": (f'<!DOCTYPE kml [<!ENTITY e0 "ha">{entities}]><kml>&e9;</kml>', "XML is"),
        "nested.zip": (build_nested_zip(5), "nested more than 3"),
        "deep.json": ('{"locations": [' + "[" * 1_000_000, "nested more than 32"),
        "deep.gpx": ("<gpx>" + "<a>" * 1_000_000, "nested more than 32"),
        "laughs.gpx": (f'<!DOCTYPE gpx [<!ENTITY e0 "ha">{entities}]><gpx>&e9;</gpx>', "entities"),
        "wide.csv": ("a," * 1_000_000, "columns"),
        "long.csv": (TABLE + "x" * 9_000_000, "longer than 4 MB"),
        "long.json": ('[{"label": "' + "x" * 9_000_000, "longer than 4 MB"),
        "long.gpx": ('<gpx a="' + "x" * 9_000_000, "longer than 4 MB"),
    }
    paths = [write_file(tmp_path / name, content) for name, (content, _) in oversized_files.items()]
    # The limit applies to resident memory, because polars reserves much unused address space.
    program = """if True:
        import re, resource, sys, hubbub
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in sys.argv[1:]:
            try:
                hubbub.read(path)
            except hubbub.HubbubError as error:
                print(error)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    result = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    *messages, peak_kb = result.stdout.splitlines()
    for message, (name, (_, expected_message)) in zip(
        messages, oversized_files.items(), strict=True
    ):
        assert name in message
        assert expected_message in message
    assert int(peak_kb) < 600_000
