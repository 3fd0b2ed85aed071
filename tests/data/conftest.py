import re

import pytest

import stcli
from stcli.config.parsing import parse_overrides
from stcli.errors import InputError


@pytest.fixture
def follow_hint():
    """Expect an error, and inspect the data again with the `-p` option of its message that starts with `prefix`."""

    def inspect_with_hint(data, prefix, message=None, **keys):
        with pytest.raises(InputError, match=message) as error:
            stcli.inspect(data, keys)
        options = re.findall(r"-p (?:'([^']*)'|(\S+?)[.;,]?(?:\s|$))", str(error.value))
        option = next(option for option in map("".join, options) if option.startswith(prefix))
        return stcli.inspect(data, keys | parse_overrides([option])).data

    return inspect_with_hint
