"""The command-line options for reading files and selecting a period."""

import click
import pytest
from click.testing import CliRunner

from hubbub.file_options import add_period_options, add_read_options
from hubbub.options import pass_settings
from stream_processor.formats import ReadOptions
from stream_processor.model.time_range import TimeRange


def invoke_command(command_line):
    received_arguments = {}

    @click.command()
    @pass_settings()
    @add_read_options
    @add_period_options
    def record_arguments(**arguments):
        received_arguments.update(arguments)

    return received_arguments, CliRunner().invoke(record_arguments, command_line)


def test_options_are_parsed_in_the_configured_timezone():
    received_arguments, _ = invoke_command(
        "--set timezone=Asia/Tokyo --device ann --column time=at --date-order dmy"
        " --from 2024-03-14 --to 2024-03-14T10:00Z"
    )
    assert received_arguments["options"] == ReadOptions("Asia/Tokyo", "ann", {"time": "at"}, "dmy")
    assert received_arguments["period"] == TimeRange(1710342000000, 1710410400000)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("--column time", "FIELD=HEADER"),
        ("--column when=at", "not one of the fields"),
        ("--device a/b", "device must be"),
        ("--encoding klingon", "unknown encoding"),
        ("--from yesterday", "is not like"),
        ("--from 2024-03-14 --to 2024-03-14", "must be later"),
    ],
)
def test_an_invalid_option_is_rejected_with_a_reason(command_line, expected_message):
    received_arguments, result = invoke_command(command_line)
    assert not received_arguments
    assert expected_message in f"{result.output}{result.exception}"
