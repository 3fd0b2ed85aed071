"""Importing Keras changes process-wide state only in stcli's own process."""

import json
import subprocess
import sys

import pytest

USE_NETWORK = """
import gc, json, os, sys
import stcli, stcli.process
from tests.samples import make_frame, make_traffic

calls = set()

def record_calls(module, name, is_relevant=lambda *arguments: True):
    function = getattr(module, name)
    def wrapper(*arguments, **options):
        if sys._getframe(1).f_globals["__name__"].startswith("stcli") and is_relevant(*arguments):
            calls.add(name)
        return function(*arguments, **options)
    setattr(module, name, wrapper)

def get_state():
    return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), os.fstat(2)[:3]

for name in ("disable", "freeze", "unfreeze", "set_threshold"):
    record_calls(gc, name)
record_calls(os, "dup2", lambda source, target: target == 2)
initial_state = get_state()
if sys.argv[1] == "claimed":
    stcli.process.claim_process()
    stcli.Network
else:
    stcli.train("LSTM", make_frame(make_traffic()), num_units=2, num_layers=1, period_len=0, max_epoch=1).predict()
print(json.dumps({"calls": sorted(calls), "is_unchanged": get_state() == initial_state}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "calls"), [("library", []), ("claimed", ["disable", "dup2", "freeze", "unfreeze"])])
def test_network_changes_gc_and_stderr_only_in_claimed_process(mode, calls, pytestconfig):
    script = f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n{USE_NETWORK}"
    output = subprocess.check_output([sys.executable, "-c", script, mode])
    assert json.loads(output.splitlines()[-1]) == {"calls": calls, "is_unchanged": True}
