"""Time a training step beside that of the same network in plain, eager PyTorch, on PEMS08 at batch size 64.

    python benchmarks/gpu_step.py [KEY:VALUE,...]

It needs the extra `torch`, and a GPU to be meaningful. Both sides keep the data on the device, and allow tf32.
"""

import itertools
import sys
import time

import measure
import torch
from torch import nn

BATCH_SIZE = 64
NODE_COUNT = 170
STEP_COUNT = 12
SLOTS_PER_DAY = 288
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS_PER_TRIAL = 40 if DEVICE == "cuda" else 1


class STID(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.history = nn.Linear(3 * STEP_COUNT, 32)
        self.nodes = nn.Parameter(torch.randn(NODE_COUNT, 32))
        self.slots = nn.Embedding(SLOTS_PER_DAY, 32)
        self.weekdays = nn.Embedding(7, 32)
        self.residuals = nn.ModuleList(
            nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.15), nn.Linear(128, 128)) for _ in range(3)
        )
        self.head = nn.Linear(128, STEP_COUNT)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        slots = self.slots((x[:, -1, :, 1] * SLOTS_PER_DAY).long())
        weekdays = self.weekdays((x[:, -1, :, 2] * 7).long())
        x = torch.cat([self.history(x.transpose(1, 2).flatten(2)), self.nodes.expand_as(slots), slots, weekdays], -1)
        for residual in self.residuals:
            x = x + residual(x)
        return self.head(x).transpose(1, 2)


class WaveNetLayer(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(32, 64, (1, 2), dilation=dilation)
        self.skip = nn.Conv2d(32, 256, 1)
        self.projection = nn.Sequential(nn.Conv2d(7 * 32, 32, 1), nn.Dropout(0.3))
        self.norm = nn.BatchNorm2d(32)

    def forward(self, x: torch.Tensor, graphs: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        values, gates = self.gates(x).chunk(2, 1)
        gated = values.tanh() * gates.sigmoid()
        terms = [gated]
        for graph in graphs:
            terms.append(torch.einsum("mn,bcnt->bcmt", graph, gated))
            terms.append(torch.einsum("mn,bcnt->bcmt", graph, terms[-1]))
        output = self.norm(self.projection(torch.cat(terms, 1)) + x[..., -gated.shape[-1] :])
        return output, self.skip(gated[..., -1:])  # as in stcli, only the step that the head reads


class GraphWaveNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("walks", torch.rand(2, NODE_COUNT, NODE_COUNT).softmax(-1))
        self.embeddings = nn.Parameter(torch.randn(2, NODE_COUNT, 10))
        self.projection = nn.Conv2d(2, 32, 1)
        self.layers = nn.ModuleList(WaveNetLayer(dilation) for dilation in [1, 2] * 4)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(256, 512, 1), nn.ReLU(), nn.Conv2d(512, STEP_COUNT, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        graphs = [*self.walks, (self.embeddings[0] @ self.embeddings[1].T).relu().softmax(-1)]
        x = self.projection(nn.functional.pad(x[..., :2].permute(0, 3, 2, 1), (1, 0)))
        skip_sum = 0
        for layer in self.layers:
            x, skip = layer(x, graphs)
            skip_sum = skip_sum + skip
        return self.head(skip_sum)[..., 0]


def measure_eager_step(module: nn.Module) -> float:
    """Return the median time of a step in milliseconds: gather, forward, masked MAE, backward, clipping and Adam."""
    series = torch.rand(10_000, NODE_COUNT, 3, device=DEVICE) * 0.99
    offsets = torch.arange(2 * STEP_COUNT, device=DEVICE)
    optimizer = torch.optim.Adam(module.parameters(), 1e-3, weight_decay=1e-4, fused=True)
    end_times = []
    for _ in range(7):
        for starts in torch.randint(9_000, (STEPS_PER_TRIAL, BATCH_SIZE, 1), device=DEVICE):
            inputs, targets = series[starts + offsets].chunk(2, 1)
            mask = targets[..., 0] != 0
            loss = ((module(inputs) - targets[..., 0]).abs() * mask).sum() / mask.sum()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(module.parameters(), 5)
            optimizer.step()
        loss.item()  # waits for the device
        end_times.append(time.perf_counter())
    seconds = sorted(end - start for start, end in itertools.pairwise(end_times[1:]))
    return 1000 * seconds[len(seconds) // 2] / STEPS_PER_TRIAL


def main(overrides: str = "backend:jax") -> None:
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    columns = ("Parameters", "In PyTorch", "stcli, ms", "Eager PyTorch, ms", "Ratio")
    measure.print_header(f"A step with {overrides}", "Model", *columns)
    for module_type in (STID, GraphWaveNet):
        keys = f"preset:published,batch_size:{BATCH_SIZE},max_epoch:3,symmetric_graphs:false,{overrides}"
        run = measure.measure_training(module_type.__name__, "pems08_12", keys)
        step_ms = run["ms_per_sample"] * BATCH_SIZE
        module = module_type().to(DEVICE)
        eager_ms = measure_eager_step(module)
        parameter_count = sum(parameter.numel() for parameter in module.parameters())
        times = (f"{value:.2f}" for value in (step_ms, eager_ms, eager_ms / step_ms))
        measure.print_row(module_type.__name__, run["parameters"], parameter_count, *times)


if __name__ == "__main__":
    main(*sys.argv[1:])
