"""Fixtures for the file format tests."""

import pytest

from stream_processor.formats import delimited, geolife, json_files, sources
from tests.support.files import read_combined_batch, write_file


@pytest.fixture
def read_content(tmp_path):
    return lambda name, content, **options: read_combined_batch(
        write_file(tmp_path / name, content), **options
    )


@pytest.fixture(params=[None, 97], ids=["whole", "small blocks"])
def any_block_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(sources, "OBJECT_BLOCK_BYTES", request.param)
        for module in (delimited, geolife, json_files):
            monkeypatch.setattr(module, "BLOCK_BYTES", request.param)
