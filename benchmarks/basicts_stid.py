"""Train BasicTS's STID on PEMS08 as its authors do, and print the time and the test MAE after each epoch.

    python benchmarks/basicts_stid.py PEMS08.npz [EPOCHS]

It needs `pip install basicts`, and not stcli. The data stays in memory, so BasicTS's runner and loader cost nothing.
"""

import sys
import time

import numpy as np
import torch
from basicts.models.STID import STID, STIDConfig
from measure import print_header, print_row

STEP_COUNT = 12
SLOTS_PER_DAY = 288
BATCH_SIZE = 64


def main(path: str, epoch_count: str = "100") -> None:
    values = torch.from_numpy(np.load(path)["data"][..., 0]).float()
    days, slots = np.divmod(np.arange(len(values)), SLOTS_PER_DAY)
    times = torch.from_numpy(np.column_stack([(slots + 0.5) / SLOTS_PER_DAY, (days % 7 + 0.5) / 7]))
    window_count = len(values) - 2 * STEP_COUNT + 1
    train_count = round(0.6 * window_count)
    test_starts = torch.arange(train_count + round(0.2 * window_count), window_count)
    std, mean = torch.std_mean(values[:train_count])
    sizes = {"input_len": STEP_COUNT, "output_len": STEP_COUNT, "num_features": values.shape[1], "num_layers": 3}
    module = STID(STIDConfig(**sizes, if_time_in_day=True, if_day_in_week=True, num_time_in_day=SLOTS_PER_DAY))
    optimizer = torch.optim.Adam(module.parameters(), 2e-3, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 50, 80], 0.5)

    def compute_errors(starts: torch.Tensor) -> torch.Tensor:
        inputs, targets = (starts[:, None] + torch.arange(2 * STEP_COUNT)).chunk(2, 1)
        forecast = module((values[inputs] - mean) / std, times[inputs]) * std + mean
        return (forecast - values[targets])[values[targets] != 0].abs()

    print_header("BasicTS's STID on PEMS08", "Epoch", "Training seconds", "Test MAE")
    seconds = 0.0
    for epoch in range(int(epoch_count)):
        start_time = time.perf_counter()
        module.train()
        for starts in torch.randperm(train_count).split(BATCH_SIZE):
            optimizer.zero_grad()
            compute_errors(starts).mean().backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 5)
            optimizer.step()
        scheduler.step()
        seconds += time.perf_counter() - start_time
        module.eval()
        with torch.no_grad():
            mae = torch.cat([*map(compute_errors, test_starts.split(BATCH_SIZE))]).mean()
        print_row(epoch + 1, f"{seconds:.0f}", f"{mae:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
