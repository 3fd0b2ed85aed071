"""For any file content, a reader returns a valid result or raises `StcliError`."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stcli.errors import StcliError
from tests.properties.formats import FORMATS, check_file, corrupt_format


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setenv("STCLI_MEMORY_GB", "0.01")


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_reader_corrupt_file_returns_result_or_raises_stcli_error(name):
    check_file(name, FORMATS[name].pack(FORMATS[name].content))

    @settings(max_examples=settings().max_examples // 4)
    @given(corrupt_format(name), st.binary())
    def check_property(content, noise):
        for data in (content, noise):
            with suppress(StcliError):
                check_file(name, data)

    check_property()
