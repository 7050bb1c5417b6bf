"""Options that supply the information that a file does not contain."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import ZoneInfo

from edge_agent import schema
from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.formats.headers import FIELDS

DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret input files. An invalid value raises `HubbubError`.

    Attributes:
        timezone: The IANA time zone of times without a UTC offset.
        device: The device name for all samples. It overrides the names in the files.
        columns: Maps a field to its header, or to "" to ignore the field.
        date_order: The order of day and month in dates such as 03/04/2026.
        encoding: The text encoding of delimited tables.
        input_timezone: Overrides `timezone`, and the zone that an app is known to write.
    """

    timezone: str = "UTC"
    device: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: DateOrder | None = None
    encoding: str = "utf-8-sig"
    input_timezone: str | None = None

    def __post_init__(self) -> None:
        if self.device is not None and not schema.is_valid_device_name(self.device):
            raise HubbubError(RejectionCode.INVALID_DEVICE.message)
        if unknown_fields := sorted(self.columns.keys() - FIELDS):
            raise HubbubError(
                f"{unknown_fields[0]!r} is not one of the fields: {', '.join(FIELDS)}"
            )
        try:
            ZoneInfo(self.timezone)
            ZoneInfo(self.input_timezone or self.timezone)
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError) as error:
            raise HubbubError(error.args[0]) from None
