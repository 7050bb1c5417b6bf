"""The file of every POI's group totals, from which the POIs of a period are computed.

The POI job replaces it whole, so it is in no manifest or backup. It names no device.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_processor.analytics.poi.profiles import GROUP_DTYPE, GroupArray
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import concatenate_records
from stream_processor.model.time_range import TimeRange
from stream_processor.runtime.files import PARTIAL_SUFFIX, create_directory, open_atomically
from stream_processor.storage.history.columns import convert_to_frame, convert_to_records
from stream_processor.storage.history.directory import DERIVED_FILES, HistoryDirectory

FILE_NAME = "poi_groups.v1.parquet"
ROW_GROUP_SIZE = 50_000


def write_poi_groups(directory: HistoryDirectory, groups: Mapping[str, GroupArray]) -> None:
    """Replace the file with `groups`, which is by POI id. It blocks."""
    poi_indices = np.arange(len(groups)).repeat([len(rows) for rows in groups.values()])
    frame = convert_to_frame(concatenate_records(groups.values(), GROUP_DTYPE)).with_columns(
        poi=pl.Series(list(groups), dtype=pl.Enum(list(groups))).gather(poi_indices)
    )
    path = directory.path / DERIVED_FILES / FILE_NAME
    create_directory(path.parent)
    for abandoned in path.parent.glob(f"{FILE_NAME}.*{PARTIAL_SUFFIX}"):
        abandoned.unlink(missing_ok=True)
    with open_atomically(path) as file:
        frame.sort("last_start_hour", maintain_order=True).write_parquet(
            file, compression="lz4", row_group_size=ROW_GROUP_SIZE
        )


def read_poi_groups(directory: HistoryDirectory, period: TimeRange) -> dict[str, GroupArray]:
    """Return, by POI id, the groups whose visits all overlap the whole hours of `period`."""
    try:
        # An open file stays whole if it is replaced meanwhile.
        with (directory.path / DERIVED_FILES / FILE_NAME).open("rb") as file:
            frame = (
                pl.scan_parquet(file)
                .filter(
                    pl.col("first_end_hour") >= period.start_ms // HOUR_MS,
                    pl.col("last_start_hour") < period.end_ms // HOUR_MS,
                )
                .collect()
            )
    except FileNotFoundError:
        return {}
    frame = frame.sort("poi", maintain_order=True)
    poi_ids, counts = frame["poi"].rle().struct.unnest().select("value", "len")
    parts = np.split(convert_to_records(frame, GROUP_DTYPE), counts.cum_sum().to_list())
    return dict(zip(poi_ids, parts, strict=False))
