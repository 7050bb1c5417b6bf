"""Reads the recordings that `hubbub replay` sends to a deployment, and that `hubbub demo` plays."""

from collections.abc import Sequence
from pathlib import Path

import click

from hubbub.console import show_progress
from hubbub.input_summary import InputSummary
from hubbub.result_files import show_rejection_reasons
from stream_processor.batch.playback import Playback
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.model.time_range import TimeRange


def read_playback(
    paths: Sequence[Path], options: ReadOptions, period: TimeRange, speed: float | None
) -> Playback:
    """Read the samples of `period` from `paths`, and print their devices and the rejections."""
    summary = InputSummary()
    with show_progress("Reading") as set_progress:
        batches = summary.observe_batches(read_batches(paths, options, set_progress))
        playback = Playback.from_batches(batches, period, speed)
    show_rejection_reasons(playback.rejected)
    summary.require_input()
    click.echo(summary.format_devices(), err=True)
    return playback
