"""Thread counts follow the usable cores, whatever the machine has."""

import json
import os
import subprocess
import sys

import pytest

from stcli.limits import count_usable_cores

START_KERAS = """
import json, os, joblib, threadpoolctl
joblib.cpu_count = lambda: {core_count}
os.cpu_count = lambda: 64
from stcli.models.neural.startup import configure_keras_import
with configure_keras_import():
    import pyarrow, scipy.linalg
print(json.dumps({{
    "inter_op": int(os.environ["TF_NUM_INTEROP_THREADS"]),
    "intra_op": int(os.environ["TF_NUM_INTRAOP_THREADS"]),
    "arrow": pyarrow.cpu_count(),
    "blas": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
}}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("core_count", "intra_op_count"), [(1, 1), (6, 3)])
def test_thread_pools_follow_usable_cores(core_count, intra_op_count):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    command = [sys.executable, "-c", START_KERAS.format(core_count=core_count)]
    counts = json.loads(subprocess.check_output(command, env=environment))
    assert counts.pop("blas") <= core_count
    assert counts == {"inter_op": core_count, "intra_op": intra_op_count, "arrow": core_count}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_count_usable_cores_follows_affinity():
    original = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original)})
    try:
        assert count_usable_cores() == 1
    finally:
        os.sched_setaffinity(0, original)
