"""Converts the sheets of an Excel or OpenDocument workbook to tab-separated text."""

import re
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path

lazy import python_calamine

from edge_agent.errors import HubbubError

MAX_SHEET_CELLS = 20_000_000
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
_WHITESPACE_PATTERN = re.compile(r"[\t\r\n]")


def read_sheets(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the UTF-8 text of each non-empty sheet, with one line for each row.

    Raises:
        HubbubError: The workbook is damaged, is encrypted or has too many cells.
    """
    try:
        with open(path, "rb") as file, python_calamine.load_workbook(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.height * sheet.width > MAX_SHEET_CELLS:
                    raise HubbubError(f"a sheet spans more than {MAX_SHEET_CELLS:,} cells")
                if sheet.start is not None:
                    lines = ("\t".join(map(_format_cell, row)) for row in sheet.to_python())
                    yield name, ("\n" * sheet.start[0] + "\n".join(lines) + "\n").encode()
    except python_calamine.PasswordError:
        raise HubbubError("the workbook is encrypted; save it without a password") from None
    except python_calamine.CalamineError as error:
        raise HubbubError(f"it is no workbook, or a damaged one ({error})") from None


def _format_cell(cell: object) -> str:
    match cell:
        case float() if cell.is_integer():
            return str(int(cell))
        case datetime() | time():
            return cell.isoformat(timespec="milliseconds")
        case str():
            text = _WHITESPACE_PATTERN.sub(" ", cell)
            return '"{}"'.format(text.replace('"', '""')) if '"' in text else text
    return str(cell)
