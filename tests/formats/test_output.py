"""Writing of result tables, and the comparison of two runs."""

import csv
import json
from dataclasses import MISSING, fields, replace
from datetime import timedelta

import geopandas
import h3
import polars as pl
import pytest
from click.testing import CliRunner

import hubbub
from edge_agent.errors import HubbubError
from hubbub.commands.compare import command as compare_command
from stream_processor.batch.compare import compare_results
from stream_processor.formats import REJECTED_COLUMNS
from stream_processor.formats.output import FORMATS, write_results, write_table
from stream_processor.model.results import Results
from tests.formats.test_tables import CANONICAL_CSV
from tests.support.files import parse_utc, write_file

CELLS = [h3.latlng_to_cell(52.5, lon, 10) for lon in (13.4, 13.5, 180)]
TABLE_NAMES = [
    field.name for field in fields(Results) if field.default is MISSING and field.name != "summary"
]


def build_stays(*spans):
    rows = [
        (
            device,
            *(parse_utc("2024-03-14") + timedelta(hours=hour) for hour in hours),
            52.5,
            13.4,
            False,
        )
        for device, *hours in spans
    ]
    table = pl.DataFrame(rows, ["device", "start", "end", "lat", "lon", "open"], orient="row")
    return table.with_columns(pl.col("start", "end").dt.convert_time_zone("Europe/Berlin"))


def build_pois(**lats):
    table = pl.DataFrame({"poi": list(lats), "lat": list(lats.values())})
    return table.with_columns(lon=13.4, category=pl.lit("=Bar"), hourly_db=pl.lit([50.5, None]))


RESULTS = Results(
    stays=build_stays(("007", 1, 5), ("007", 6, 7), ("@b", 1, 2)),
    places=pl.DataFrame({"device": "007", "place": [0, 1], "lat": [1.0, 2.0], "lon": [3.0, 4.0]}),
    trips=pl.DataFrame({"from_place": [0, 1], "path": ["LINESTRING (3 1, 3 2, 4 2)", None]}),
    legs=pl.DataFrame({"device": ["007"], "mode": ["rail"]}),
    mobility=pl.DataFrame({"device": ["007"], "trip_count": [2]}),
    od=pl.DataFrame({"origin": CELLS[:1], "destination": CELLS[1:2], "trips": [5]}),
    exposure=pl.DataFrame({"device": ["007"], "date": [parse_utc("2024-03-14").date()]}),
    calibration=pl.DataFrame(schema={"device": pl.String}),
    pois=build_pois(a=52.5, b=52.6),
    noise=build_stays(("x", 1, 2)).clear(),
    noise_map=pl.DataFrame({"cell": CELLS, "lat": 52.5, "lon": 13.4, "laeq_db": [60.5, None, 7]}),
    alerts=pl.DataFrame({"alert": ["x"], "cell": CELLS[:1], "lat": 52.5, "lon": 13.4}),
    summary={"read": 3, "settings": {"noise": {"radius_m": 50}}},
)


def write_run(output_directory, format="csv", **changes):
    write_results(
        replace(RESULTS, **changes), REJECTED_COLUMNS.to_frame(), output_directory, format
    )
    return output_directory


@pytest.mark.parametrize("format", FORMATS)
def test_geopandas_opens_every_table(tmp_path, format):
    write_run(tmp_path, format)
    read_geodata = geopandas.read_parquet if format == "parquet" else geopandas.read_file
    tables = {name: read_geodata(tmp_path / f"{name}.{format}") for name in TABLE_NAMES}
    assert [len(tables[name]) for name in TABLE_NAMES] == [
        len(getattr(RESULTS, name)) for name in TABLE_NAMES
    ]
    assert tables["stays"].geometry[0].wkt == "POINT (13.4 52.5)"
    assert tables["stays"]["device"][0] == "007"
    if format != "csv":
        assert tables["pois"].crs.equals("EPSG:4326", ignore_axis_order=True)
        assert tables["trips"].geometry[0].wkt == "LINESTRING (3 1, 3 2, 4 2)"
        assert tables["trips"].geometry[1] is None
        assert tables["noise_map"].geometry[0].contains(tables["alerts"].geometry[0])
        assert tables["noise_map"].geometry[2].area < 1e-5
    assert json.loads((tmp_path / "summary.json").read_text()) == RESULTS.summary


def test_csv_formats_times_booleans_lists_and_empty_tables_as_documented(tmp_path):
    lines = {
        name: (write_run(tmp_path) / f"{name}.csv").read_text().splitlines() for name in TABLE_NAMES
    }
    assert lines["stays"][1].startswith(
        "007,2024-03-14T02:00:00+01:00,2024-03-14T06:00:00+01:00,52.5,13.4,false"
    )
    assert '"[50.5,null]"' in lines["pois"][1]
    assert lines["noise"] == ["device,start,end,lat,lon,open,WKT"]
    assert (tmp_path / "rejected.csv").read_text() == "file,line,reason\n"


def test_formulas_are_written_as_text(tmp_path):
    formulas = ["=1+1", "+a", "-2+3", "@SUM(A1)", "\tx", " =1"]
    table = pl.DataFrame({"=a": [*formulas, "-12", "a=b"], "lon": -1.5})
    write_table(table, tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        first_column, second_column = zip(*csv.reader(file), strict=True)
    assert first_column == ("'=a", *(f"'{text}" for text in formulas), "-12", "a=b")
    assert second_column[1] == "-1.5"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "geojson", "parquet"])
def test_written_samples_are_read_back(tmp_path, suffix):
    samples = hubbub.read(
        write_file(tmp_path / "in.csv", CANONICAL_CSV.replace("05:00Z", "05:00.123Z"))
    )
    write_table(samples, tmp_path / f"out.{suffix}")
    assert hubbub.read(tmp_path / f"out.{suffix}").equals(samples)


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(HubbubError, match="must end in"):
        write_table(RESULTS.stays, tmp_path / "t.xlsx")


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_equals_itself_in_any_format_and_zone(tmp_path, format):
    utc_stays = RESULTS.stays.with_columns(pl.col("start", "end").dt.convert_time_zone("UTC"))
    comparison = compare_results(
        write_run(tmp_path / "a"), write_run(tmp_path / "b", format, stays=utc_stays)
    )
    assert comparison.differences.is_empty()
    assert comparison.counts["after"].to_list() == [3, 2, 3]


@pytest.mark.parametrize("format", FORMATS)
def test_all_rows_are_gained_relative_to_an_empty_run(tmp_path, format):
    empty_tables = {name: getattr(RESULTS, name).clear() for name in TABLE_NAMES}
    comparison = compare_results(
        write_run(tmp_path / "a", format, **empty_tables), write_run(tmp_path / "b")
    )
    assert comparison.counts["gained", "lost", "changed"].rows() == [
        (3, 0, 0),
        (2, 0, 0),
        (3, 0, 0),
    ]


def test_compare_pairs_rows_by_overlap_and_distance(tmp_path):
    before = write_run(tmp_path / "a")
    after = write_run(
        tmp_path / "b",
        stays=build_stays(("007", 1, 2), ("007", 2.5, 5), ("007", 6, 7), ("c", 1, 2)),
        pois=build_pois(renamed=52.5001, b=52.7),
        noise_map=RESULTS.noise_map[:2].fill_null(40),
        summary={"settings": {"noise": {"radius_m": 20}}},
    )
    comparison = compare_results(before, after)
    assert comparison.counts["gained", "lost", "changed"].rows() == [
        (2, 1, 1),
        (1, 1, 1),
        (0, 1, 1),
    ]
    assert comparison.differences.filter(change="changed")["details"].to_list() == [
        "start 2024-03-14T02:00:00+01:00 -> 2024-03-14T03:30:00+01:00",
        "lat 52.5 -> 52.5001",
        "laeq_db none -> 40.0",
    ]

    arguments = [str(before), str(after), "--check", "--out", str(tmp_path / "all.csv")]
    result = CliRunner().invoke(compare_command, arguments)
    assert result.exit_code == 1
    assert "noise.radius_m: 50 -> 20" in result.output
    assert len(pl.read_csv(tmp_path / "all.csv")) == 9
    assert CliRunner().invoke(compare_command, [str(before), str(before), "--check"]).exit_code == 0


def test_compare_rejects_a_directory_without_results(tmp_path):
    with pytest.raises(HubbubError, match="has no stays table"):
        compare_results(tmp_path, tmp_path)
