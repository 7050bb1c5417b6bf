"""Reads GeoLife's .plt files. They are numerous and small, so several are parsed in one call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stream_processor.formats.delimited import Layout, split_rows
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.rows import RowBlock, RowConverter
from stream_processor.formats.sources import BLOCK_BYTES, Source, read_line_blocks
from stream_processor.formats.times import UTC_TIMES

SIGNATURE = re.compile(rb"Geolife trajectory\s+WGS 84")
_LAYOUT = Layout(",", ["lat", "lon", "zero", "feet", "days", "date", "time"], preamble_line_count=6)
_COLUMN_INDEXES = {name: _LAYOUT.headers.index(name) for name in ("lat", "lon", "date", "time")}


@dataclass
class TrajectoryBuffer:
    """Buffers text blocks with the file name, device, first line and line count of each."""

    options: ReadOptions
    _texts: list[str] = field(default_factory=list)
    _origins: list[tuple[str, str, int, int]] = field(default_factory=list)
    _buffered_length: int = 0

    def add_file(self, source: Source, device: str) -> Iterator[RowBlock]:
        """Buffer `source`, and yield the parsed rows whenever the buffer reaches `BLOCK_BYTES`."""
        line_number = 1
        for text in read_line_blocks(source, BLOCK_BYTES):
            if line_number == 1:
                *preamble, text = text.split("\n", _LAYOUT.preamble_line_count)
                line_number += len(preamble)
            line_count = text.count("\n")
            self._texts.append(text)
            self._origins.append(
                (source.name, self.options.device or device, line_number, line_count)
            )
            self._buffered_length += len(text)
            line_number += line_count
            if self._buffered_length >= BLOCK_BYTES:
                yield from self.flush()

    def flush(self) -> list[RowBlock]:
        """Parse the buffered text and clear the buffer."""
        text, origins = "".join(self._texts), self._origins
        self._texts, self._origins, self._buffered_length = [], [], 0
        if not text:
            return []
        files, devices, first_lines, line_counts = zip(*origins, strict=True)
        cells = split_rows(text, _LAYOUT, _COLUMN_INDEXES, first_line=0)
        cells = cells.with_columns(time=pl.col("date") + " " + pl.col("time")).drop("date")
        table = RowConverter(self.options, UTC_TIMES).convert_rows(cells)
        row_indexes = table["line"].to_numpy()
        block_indexes = np.repeat(np.arange(len(line_counts), dtype=np.uint32), line_counts)[
            row_indexes
        ]
        line_offsets = np.array(first_lines) - (np.cumsum(line_counts) - line_counts)
        table = table.with_columns(
            file=pl.Series(files).gather(block_indexes),
            device=pl.Series(devices).gather(block_indexes),
            line=row_indexes + line_offsets[block_indexes],
        )
        return [RowBlock(table)]
