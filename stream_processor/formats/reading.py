"""Reads any combination of files, directories and archives as validated samples.

An unreadable file does not affect the others: it causes one warning and one rejected row without a
line number. It is an error only if no file can be read. Inside a directory or an archive, files
that are not recordings are skipped.
"""

import codecs
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.formats import fit, geolife, json_files, json_records, nmea, xml_files
from stream_processor.formats.devices import DeviceNamer, DeviceSource
from stream_processor.formats.gpx import read_gpx
from stream_processor.formats.noisecapture import TRACK_DEVICE_PREFIX, NoiseCaptureMetadata
from stream_processor.formats.options import DateOrder, ReadOptions
from stream_processor.formats.rows import (
    UNNAMED_DEVICE,
    RowBlock,
    RowConverter,
    SampleBatch,
    group_into_blocks,
    validate_rows,
)
from stream_processor.formats.sources import (
    READ_ERRORS,
    NotARecordingError,
    ReadFailure,
    Source,
    Unpacker,
    UnrelatedFileError,
    is_read_last,
    list_files,
    list_member_paths,
)
from stream_processor.formats.tables import read_samples
from stream_processor.formats.times import UTC_TIMES, AmbiguousDateError
from stream_processor.formats.timezones import find_recording_timezone
from stream_processor.model.samples import SAMPLE_COLUMNS

BATCH_ROWS = 250_000
_DOCUMENTATION_PATTERN = re.compile(
    r"(?i)(readme|licen[cs]e)(\.txt)?|.*\.(md|rst|html?|py|r|js|ipynb|pdf|toml)"
)
_JSON_PATTERN = re.compile(rb'\{\s*["}]|\[\s*[{\]]')
_SEMANTIC_HISTORY_PATTERN = re.compile(rb'\{\s*"timelineObjects"')
_RAW_HISTORY_NAMES = ("Records.json", "Location History.json")
_POSITION_FIELDS = ("lat", "lon", "accuracy_m")

logger = logging.getLogger(__name__)


def read(
    path: str | os.PathLike[str],
    *,
    timezone: str | None = None,
    device: str | None = None,
    columns: Mapping[str, str] | None = None,
    date_order: DateOrder | None = None,
    encoding: str = ReadOptions.encoding,
) -> pl.DataFrame:
    """Read a supported file, directory or archive as a frame of samples, in file order.

    Of samples with the same device and time, the first is kept. Invalid rows are omitted, and a
    warning is logged.

    Args:
        path: The file, directory or archive.
        timezone: The IANA time zone of times without a UTC offset. If None, that of the positions.
        device: The device name for all samples. It overrides the names in the files.
        columns: Maps a field to its header, or to "" to ignore the field.
        date_order: "dmy" or "mdy", for dates such as 03/04/2026.
        encoding: The text encoding of delimited tables.

    Returns:
        One row per sample, with times in UTC.

    Raises:
        HubbubError: An option is invalid, no file can be read, or every row is invalid.
    """
    options = ReadOptions(timezone or "UTC", device, columns or {}, date_order, encoding)
    if timezone is None:
        timezone = find_recording_timezone(read_batches([Path(path)], options))
        options = replace(options, timezone=timezone or options.timezone)
    batches = list(read_batches([Path(path)], options))
    samples = pl.concat(batch.samples for batch in batches)
    report_rejected_rows(pl.concat(batch.rejected for batch in batches), len(samples) > 0)
    return samples.unique(["device", "time"], keep="first", maintain_order=True)


def report_rejected_rows(rejected: pl.DataFrame, has_valid_rows: bool) -> None:
    """Log the first row of `rejected`, or raise it as `HubbubError` unless `has_valid_rows`."""
    rows = rejected.drop_nulls("line")  # a rejected file has been logged already
    if len(rows):
        file, line, reason = rows.row(0)
        message = f"{len(rows):,} of the rows cannot be used. {file}, line {line}: {reason}"
        if not has_valid_rows:
            raise HubbubError(message)
        logger.warning("%s", message)


def read_batches(
    paths: Iterable[Path],
    options: ReadOptions,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Iterator[SampleBatch]:
    """Yield one or more batches of bounded size, in file order, including duplicates.

    Args:
        paths: Files, directories and archives.
        options: How to interpret the files.
        on_progress: Called with the fraction of the input bytes that has been read.

    Raises:
        HubbubError: A path does not exist, no file can be read, a date is ambiguous, or no file has
            a header in `options.columns`.
    """
    paths = [Path(path) for path in paths]
    reader = _PathReader(paths, options, on_progress)
    batches = _group_into_batches(reader.read_rows())
    for batch in batches:
        # Merging needs all later rows, so only input with such a device is buffered.
        if reader.merged_devices:
            ready_batches = _merge_simultaneous_samples([batch, *batches], reader.merged_devices)
        else:
            ready_batches = iter([batch])
        for ready_batch in ready_batches:
            yield replace(ready_batch, device_sources=dict(reader.device_sources))


def _group_into_batches(blocks: Iterable[RowBlock]) -> Iterator[SampleBatch]:
    pending_blocks: list[RowBlock] = []
    row_count = 0
    for rows in blocks:
        if row_count >= BATCH_ROWS:
            batch, pending_blocks, row_count = validate_rows(pending_blocks), [], 0
            yield batch
        pending_blocks.append(rows)
        row_count += len(rows.table)
    yield validate_rows(pending_blocks)


def _merge_simultaneous_samples(
    batches: list[SampleBatch], devices: Collection[str]
) -> Iterator[SampleBatch]:
    """Fill the missing values of a sample of `devices` from its duplicates."""
    key = ("device", "time")
    samples = pl.concat(batch.samples for batch in batches)
    sensors = [name for name in SAMPLE_COLUMNS if name not in (*key, *_POSITION_FIELDS)]
    fixes_first = pl.col(*_POSITION_FIELDS).sort_by(pl.col("lat").is_null(), maintain_order=True)
    merged = (
        samples.filter(pl.col("device").is_in(list(devices)))
        .filter(pl.len().over(key) > 1)
        .group_by(key)
        .agg(fixes_first.first(), pl.col(sensors).drop_nulls().first())
    )
    for batch in batches:
        yield replace(batch, samples=batch.samples.update(merged, on=key, include_nulls=True))


class _PathReader:
    """Reads `paths` once, and collects the failures of unreadable files.

    Attributes:
        device_sources: The source of each device name that the files' content does not give.
        merged_devices: The devices so far whose sensors may be in separate files.
    """

    def __init__(
        self, paths: list[Path], options: ReadOptions, on_progress: Callable[[float], None]
    ) -> None:
        self._paths, self._options, self._on_progress = paths, options, on_progress
        self._explicit_paths = set(map(str, paths))
        files = [file for path in paths for file in list_files(path)]
        files.sort(key=lambda file: is_read_last(file.name))
        self._file_sizes = {file: file.stat().st_size for file in files}
        member_paths = [
            path
            for file in files
            for path in list_member_paths(file)
            if not _DOCUMENTATION_PATTERN.fullmatch(path.name)
        ]
        self._device_namer = DeviceNamer(member_paths)
        self._raw_history_directories = {
            path.parent for path in member_paths if path.name in _RAW_HISTORY_NAMES
        }
        self._noisecapture = NoiseCaptureMetadata()
        self._trajectories = geolife.TrajectoryBuffer(options)
        self._read_file_count = 0
        self._fields: set[str] = set()
        self._failures: list[ReadFailure] = []
        self._skipped_files: list[ReadFailure] = []
        self._messages: dict[tuple[int, str], dict[str, None]] = {}  # files by log level and text
        self.device_sources: dict[str, DeviceSource] = {}
        self.merged_devices: set[str] = set()
        if options.device:
            self.device_sources[options.device] = DeviceSource.OPTION
            if len(member_paths) > 1:
                self.merged_devices.add(options.device)

    def read_rows(self) -> Iterator[RowBlock]:
        total_bytes, completed_bytes = sum(self._file_sizes.values()) or 1, 0
        for file, size in self._file_sizes.items():
            unpacker = Unpacker(file)
            for source in unpacker.iter_sources():
                for rows in self._try_read_source(source):
                    self._on_progress((completed_bytes + unpacker.bytes_read) / total_bytes)
                    yield rows
            completed_bytes += size
        yield from self._trajectories.flush()
        self._on_progress(1.0)
        self._report_failures()

    def _try_read_source(self, source: Source | ReadFailure) -> Iterator[RowBlock]:
        try:
            if isinstance(source, ReadFailure):
                raise source.error
            is_discovered = source.name not in self._explicit_paths
            is_documentation = is_discovered and _DOCUMENTATION_PATTERN.fullmatch(
                source.unpacked_name.name
            )
            if not is_documentation and not self._noisecapture.read_properties(source):
                yield from self._read_source(source)
                self._read_file_count += 1
        except AmbiguousDateError as error:
            raise HubbubError(str(ReadFailure(source.name, error))) from None
        except READ_ERRORS as error:
            failure = ReadFailure(source.name, error.with_traceback(None))
            is_data = isinstance(source, Source) and source.has_data_suffix
            if (
                isinstance(error, NotARecordingError)
                and (not is_data or isinstance(error, UnrelatedFileError))
                and source.name not in self._explicit_paths
            ):
                self._skipped_files.append(failure)
            else:
                self._failures.append(failure)
                yield RowBlock(pl.DataFrame({"file": [source.name], "error": [failure.reason]}))

    def _read_source(self, source: Source) -> Iterator[RowBlock]:
        head = source.head.removeprefix(codecs.BOM_UTF8).lstrip()
        if self._options.device and self._read_file_count:  # a sheet or a nested archive's member
            self.merged_devices.add(self._options.device)
        if geolife.SIGNATURE.match(head):
            device = self._device_namer.derive_name(source.unpacked_name)
            self.device_sources.setdefault(device.name, device.source)
            yield from self._trajectories.add_file(source, device.name)
            return
        yield from self._trajectories.flush()
        if _SEMANTIC_HISTORY_PATTERN.match(head) and self._has_raw_history(source.unpacked_name):
            raise UnrelatedFileError("it summarizes the fixes of Records.json")
        blocks = _read_file(source, head, self._options, self._noisecapture)
        for rows in self._name_devices(blocks, source.unpacked_name):
            self._fields.update(rows.table.columns)
            for level, messages in ((logging.WARNING, rows.warnings), (logging.INFO, rows.notes)):
                for message in messages:
                    self._messages.setdefault((level, message), {})[source.name] = None
            yield replace(rows, table=rows.table.with_columns(file=pl.lit(source.name)))

    def _has_raw_history(self, path: PurePath) -> bool:
        """Return whether `path` is a monthly file of a Takeout that also holds the raw fixes."""
        directories = path.parents  # <Location History>/Semantic Location History/<year>/
        return len(directories) > 2 and directories[2] in self._raw_history_directories

    def _name_devices(self, blocks: Iterable[RowBlock], path: PurePath) -> Iterator[RowBlock]:
        """Replace `UNNAMED_DEVICE` in the blocks of the file `path`."""
        namer, device, name = self._device_namer, None, ""
        for rows in blocks:
            table = rows.table
            is_unnamed = table["device"] == UNNAMED_DEVICE
            if is_unnamed.any():
                if device is None:
                    device = namer.derive_name(path)
                    name = (
                        device.name
                        if device.is_exact
                        else namer.resolve_conflict(device.name, table)
                    )
                    self.device_sources.setdefault(name, device.source)
                    if namer.has_several_file_kinds(device.name):
                        self.merged_devices.add(name)
                elif not device.is_exact:
                    namer.record_fixes(name, table)
                table = table.with_columns(
                    device=pl.when(is_unnamed).then(pl.lit(name)).otherwise("device")
                )
            elif is_read_last(path.name):
                tracks = table["device"].filter(
                    table["device"].str.starts_with(TRACK_DEVICE_PREFIX)
                )
                self.device_sources |= dict.fromkeys(tracks.unique(), DeviceSource.TRACK_ID)
            yield replace(rows, table=table)

    def _report_failures(self) -> None:
        if not self._read_file_count:
            if not self._failures and len(self._skipped_files) != 1:
                raise HubbubError(f"{', '.join(map(str, self._paths))}: no recording was found")
            first_failure, *others = self._failures or self._skipped_files
            suffix = f" (and {len(others)} more could not be read)" if others else ""
            raise HubbubError(f"{first_failure}{suffix}")
        for field, header in self._options.columns.items():
            if header and field in SAMPLE_COLUMNS and field not in self._fields:
                raise HubbubError(f"no file has a column called {header}")
        for failure in self._failures:
            logger.warning("Warning: %s", failure)
        for (level, message), (first_name, *other_names) in self._messages.items():
            prefix = "Warning: " if level == logging.WARNING else ""
            suffix = f" and {len(other_names)} more" if other_names else ""
            logger.log(level, "%s%s%s: %s", prefix, first_name, suffix, message)
        if self._noisecapture.has_untagged_points:
            logger.warning(
                "Warning: without the dump's .tracks.geojson files, NoiseCapture's indoor and test"
                " tracks are not recognized"
            )
        if skipped_names := [skipped_file.name for skipped_file in self._skipped_files]:
            suffix = f" and {len(skipped_names) - 3} more" if len(skipped_names) > 3 else ""
            logger.info(
                "Skipped files that are not recordings: %s%s", ", ".join(skipped_names[:3]), suffix
            )


def _read_file(
    source: Source, head: bytes, options: ReadOptions, metadata: NoiseCaptureMetadata
) -> Iterator[RowBlock]:
    """Return the typed rows of a file in any format except GeoLife's."""
    root_name = xml_files.find_root_name(head) if head.startswith(b"<") else ""
    if root_name == "gpx":
        blocks = read_gpx(source)
    elif root_name in xml_files.ROOT_NAMES or head.startswith(b"<?xml"):
        blocks = group_into_blocks(xml_files.read_xml(source))
    elif fit.is_fit(source.head):
        blocks = group_into_blocks(fit.read_fit(source))
    elif _JSON_PATTERN.match(head) or (
        b"{" in head
        and (json_files.RECORDER_SIGNATURE.search(head) or json_records.is_json_lines(head))
    ):
        return json_files.read_json(source, head, options, metadata)
    elif b"$" in head and nmea.SIGNATURE.search(head):
        blocks = group_into_blocks(nmea.read_nmea(source))
    else:
        return read_samples(source, options)
    converter = RowConverter(options, UTC_TIMES)  # each of these formats is in UTC by definition
    return (replace(rows, table=converter.convert_rows(rows.table)) for rows in blocks)
