"""Decodes log records into a table of samples, typed commands, and rejections."""

from typing import NamedTuple, get_args

import numpy as np
import polars as pl
from pydantic import ValidationError

from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.model.arrays import IntArray
from stream_processor.model.commands import Command, parse_command
from stream_processor.model.indoor import INDOOR_COLUMNS, INDOOR_REJECTION_CODE
from stream_processor.model.localtime import to_datetime
from stream_processor.model.log_records import LOG_VERSION, RecordKind
from stream_processor.model.samples import SAMPLE_COLUMNS, build_rejection_expression
from stream_processor.model.time_range import MAX_TIME_MS

RECORD_COLUMNS = pl.Schema(
    {
        "v": pl.Int64(),
        "kind": pl.String(),
        "received": pl.Int64(),
        **SAMPLE_COLUMNS,
        "time": pl.Float64(),
    }
)
_INDOOR_RECORD_COLUMNS = pl.Schema({**RECORD_COLUMNS, **INDOOR_COLUMNS})

_HAS_VALID_HEADER = (
    (pl.col("v") == LOG_VERSION)
    & pl.col("kind").is_in(get_args(RecordKind))
    & pl.col("received").is_between(0, MAX_TIME_MS)
    & pl.col("device").is_not_null()
).fill_null(False)
_TIME = to_datetime((pl.col("time") * 1000).round().cast(pl.Int64, strict=False))
_REJECTION_CODE = (
    pl.when(~_HAS_VALID_HEADER)
    .then(pl.lit(RejectionCode.INVALID_LOG_RECORD.value))
    .when(pl.col("kind") == "sample")
    .then(build_rejection_expression(pl.col("received")))
    .alias("code")
)


class RejectedRecord(NamedTuple):
    record_index: int
    device: str | None
    code: RejectionCode


class DecodedRecords(NamedTuple):
    samples: pl.DataFrame  # RECORD_COLUMNS with `time` as a datetime, and any INDOOR_COLUMNS
    commands: list[Command]
    rejected: list[RejectedRecord]
    received_ms: IntArray  # of each record, or 0 if it is rejected


def decode_log_records(records: list[bytes]) -> DecodedRecords:
    """Decode `records`. An invalid one costs no other. Raises `HubbubError` for a newer format."""
    table = _parse_records(records).with_row_index("record_index")
    table = table.with_columns(_TIME).with_columns(_REJECTION_CODE)
    if "x_m" in table.columns:
        table = table.with_columns(pl.coalesce("code", INDOOR_REJECTION_CODE))
    if (table["v"] > LOG_VERSION).any():
        raise HubbubError("the log holds records from a newer release: upgrade Hubbub")
    is_valid, is_sample = table["code"].is_null(), table["kind"] == "sample"
    rejected = [
        RejectedRecord(index, device, RejectionCode(code))
        for index, device, code in table.filter(~is_valid)["record_index", "device", "code"].rows()
    ]
    commands = []
    for index, device in table.filter(is_valid & ~is_sample)["record_index", "device"].rows():
        try:
            commands.append(parse_command(records[index]))
        except ValidationError:
            rejected.append(RejectedRecord(index, device, RejectionCode.INVALID_LOG_RECORD))
    received_ms = np.where(is_valid, table["received"].fill_null(0), 0)
    return DecodedRecords(table.filter(is_valid & is_sample), commands, rejected, received_ms)


def _parse_records(records: list[bytes]) -> pl.DataFrame:
    """Return one row per record. Bisection isolates any invalid JSON, whose row is all null."""
    text = b"\n".join(records)
    schema = _INDOOR_RECORD_COLUMNS if b'"x_m"' in text else RECORD_COLUMNS
    try:
        table = pl.read_ndjson(text, schema=schema)
        if len(table) == len(records):
            return table
    except pl.exceptions.PolarsError:
        pass
    if len(records) <= 1:
        return RECORD_COLUMNS.to_frame().clear(len(records))
    middle = len(records) // 2
    halves = _parse_records(records[:middle]), _parse_records(records[middle:])
    return pl.concat(halves, how="diagonal")
