"""Extracts the examples of a documentation page, so that tests can run them."""

import re
import shlex
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_code_blocks(page_name, heading, language):
    """Return the code blocks in `language` of the section with the level-two `heading`."""
    section = (DOCS_DIRECTORY / page_name).read_text().split(f"\n## {heading}\n")[1]
    return re.findall(rf"```{language}\n(.*?)```", section.split("\n## ")[0], re.DOTALL)


def read_commands(page_name, heading):
    """Return the arguments of each shell command in a section, without the program's name."""
    text = "".join(read_code_blocks(page_name, heading, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines()]
