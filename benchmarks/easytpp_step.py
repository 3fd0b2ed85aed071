"""Time EasyTPP's training of NHP or THP on taxi_events, and print JSON with the milliseconds a sequence.

    python benchmarks/easytpp_step.py MODEL

It needs the packages easy-tpp and torch. The sizes are stcli's defaults; the batch and the integral's points are those
of the published table.
"""

import json
import sys
import time
from statistics import median

import numpy as np
import torch
from easy_tpp import model as models
from easy_tpp.config_factory import ModelConfig

import stcli
from stcli.data.events import FIT

BATCH_SIZE = 256
EPOCH_COUNT = 3


def make_tensors() -> tuple[int, list[torch.Tensor]]:
    """Return the mark count, and the train split as EasyTPP's padded batch."""
    events = stcli.load_data("taxi_events").events
    events = events.take(events.split_ids == FIT)
    mark_count = len(events.mark_names)

    def pad(values: np.ndarray, padding: float) -> torch.Tensor:
        sequences = [torch.tensor(part) for part in np.split(values, events.last_event_indices[:-1] + 1)]
        return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=padding)

    marks = pad(events.marks, mark_count).long()
    is_future = torch.ones(marks.shape[1], marks.shape[1], dtype=torch.bool).triu(1)
    times = [pad(values, 0).float() for values in (events.times, np.nan_to_num(events.inter_event_times))]
    return mark_count, [*times, marks, marks < mark_count, is_future | (marks == mark_count)[:, None]]


def main(name: str) -> None:
    mark_count, tensors = make_tensors()
    marks = {"num_event_types": mark_count, "num_event_types_pad": mark_count + 1, "event_pad_index": mark_count}
    config = ModelConfig(hidden_size=64, num_layers=1, num_heads=4, loss_integral_num_sample_per_step=10, **marks)
    model = getattr(models, name)(config)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    seconds = []
    for _ in range(EPOCH_COUNT):
        for batch in torch.randperm(len(tensors[0])).split(BATCH_SIZE)[:-1]:
            start_time = time.perf_counter()
            loss, event_count = model.loglike_loss([tensor[batch] for tensor in tensors])
            optimizer.zero_grad()
            (loss / event_count).backward()
            optimizer.step()
            seconds.append(time.perf_counter() - start_time)
    print(json.dumps({"ms_per_sample": 1000 * median(seconds) / BATCH_SIZE}))


if __name__ == "__main__":
    main(sys.argv[1])
