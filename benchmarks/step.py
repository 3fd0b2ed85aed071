"""Time one network's training step on random data, at the sizes at which UCTB's is timed. Prints one JSON line.

    python benchmarks/step.py MODEL [KEY:VALUE]...

The graphs are directed, which is the slower case. The batch is the one in the model's YAML.
"""

import json
import sys

import numpy as np
import products

from stcli.config.experiment import ExperimentConfig
from stcli.config.parsing import parse_overrides
from stcli.data.series import Grid, Nodes, TimeSeries
from stcli.data.time_index import TimeIndex
from stcli.models.registry import make_forecaster
from stcli.process import ignore_progress
from stcli.tasks.series import TrainingData

GRAPHS = ("Line", "Neighbor", "Transfer")
SLOTS_PER_DAY = 4
STEP_COUNT = 16
ALL_WINDOWS = {"closeness_len": 6, "period_len": 7, "trend_len": 4, "with_calendar": False}
LAST_HOUR = {"closeness_len": 12, "period_len": 0, "trend_len": 0}
SIZES = {  # nodes, horizon, keys
    "STMeta_v1": (288, 1, ALL_WINDOWS),
    "ST_MGCN": (288, 1, ALL_WINDOWS | {"gcl_k": 1}),
    "DCRNN": (207, 12, LAST_HOUR | {"with_calendar": False}),
    "GraphWaveNet": (207, 12, LAST_HOUR),
    "AGCRN": (207, 12, LAST_HOUR),
    "ASTGCN": (207, 12, LAST_HOUR),
    "ST_ResNet": (128, 1, ALL_WINDOWS),
    "DeepST": (128, 1, ALL_WINDOWS),
}


def measure_step(model: str, overrides: dict) -> dict:
    nodes, horizon, keys = SIZES[model]
    settings = ExperimentConfig.read(model, "demo_metro", keys | {"max_epoch": 1} | overrides).model.settings
    settings = settings.model_copy(update={"graph": "-".join(GRAPHS)})
    clock = TimeIndex("2024-01-01", 1440 // SLOTS_PER_DAY, SLOTS_PER_DAY)
    forecaster = make_forecaster(settings, horizon, clock)
    random = np.random.default_rng(0)
    slots = forecaster.history + horizon + STEP_COUNT * settings.batch_size
    series = TimeSeries(
        "noise",
        random.normal(size=(slots, nodes, 1)).astype(np.float32),
        clock,
        Nodes.from_ids(np.arange(nodes)),
        graphs={name: random.random((nodes, nodes)) < 0.1 for name in GRAPHS},
        grid=Grid.full(16, 8) if settings.needs_grid else None,
    )
    with products.collect_objectives() as objectives:
        fit = forecaster.fit(TrainingData(series, slots, horizon), 0, ignore_progress)
    count = products.count_operations_per_sample(*objectives[0])
    limit = products.measure_peak_flops()
    return {
        "ms_per_sample": fit.ms_per_sample,
        "parameters": fit.parameters,
        "limit_gflops": limit / 1e9,
        "ms_at_limit": 1000 * count / limit,
    }


if __name__ == "__main__":
    print(json.dumps(measure_step(sys.argv[1], parse_overrides(sys.argv[2:]))))
