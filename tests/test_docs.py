"""Checks the docs against the code: the settings table, the links and the Python examples."""

import doctest
import json
import re
from pathlib import Path

import pytest

from stream_processor.settings import Settings
from stream_processor.settings.section import Section

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def generate_settings_rows(section=Settings, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from generate_settings_rows(type(field.default), f"{prefix}{name}.")
        else:
            default = "" if field.default is None else f"`{json.dumps(field.default, default=str)}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def test_settings_page_lists_every_setting():
    lines = (ROOT / "docs/settings.md").read_text().partition("## Keys")[2].splitlines()
    assert [line for line in lines if line.startswith("| `")] == list(generate_settings_rows())


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in read_anchors(target), f"{path}#{anchor}"


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed_count, attempted_count = doctest.testfile(
        str(ROOT / "docs/python.md"), module_relative=False
    )
    assert (failed_count, attempted_count > 5) == (0, True)
