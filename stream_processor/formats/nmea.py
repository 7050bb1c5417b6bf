"""Reads the RMC sentences of an NMEA 0183 log. No other sentence has both a date and a position."""

import re
from collections.abc import Iterator

lazy import pynmeagps

from edge_agent.errors import HubbubError
from stream_processor.formats.apps import Fields
from stream_processor.formats.sources import OBJECT_BLOCK_BYTES, Source, read_line_blocks

SIGNATURE = re.compile(rb"^(?:NMEA,)?\$[GB][A-Z](?:RMC|GGA|GLL),", re.MULTILINE)
_RMC_PATTERN = re.compile(r"(\$[GB][A-Z]RMC,[^*$]*)(\*[0-9A-Fa-f]{2})?")


def read_nmea(source: Source) -> Iterator[Fields | None]:
    """Yield each RMC sentence as a row, or None if the receiver had no fix.

    Raises:
        HubbubError: `source` has no RMC sentence.
    """
    blocks = read_line_blocks(source, OBJECT_BLOCK_BYTES)
    lines = (line for block in blocks for line in block.removesuffix("\n").split("\n"))
    has_sentence = False
    for number, line in enumerate(lines, 1):
        for body, checksum in _RMC_PATTERN.findall(line):
            has_sentence = True
            row = _parse_sentence(body, checksum)
            yield row and row | {"line": number}
    if not has_sentence:
        raise HubbubError("the NMEA log has no RMC sentence, so its fixes have no date")


def _parse_sentence(body: str, checksum: str) -> Fields | None:
    try:
        message = pynmeagps.NMEAReader.parse(
            (body + (checksum or "*00")).encode(),
            validate=pynmeagps.VALMSGID | (pynmeagps.VALCKSUM if checksum else 0),
        )
        if message.status == "V":
            return None
        return {
            "time": f"{message.date}T{message.time}Z",
            "lat": message.lat,
            "lon": message.lon,
            "speed_knots": message.spd,
        }
    except pynmeagps.NMEAParseError, pynmeagps.NMEATypeError, AttributeError, ValueError:
        return {"error": "the NMEA sentence is malformed or has a wrong checksum"}
