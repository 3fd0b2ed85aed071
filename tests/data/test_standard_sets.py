"""The standard data sets: on the real files, or on generated files in their layout."""

import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.benchmarking.suite import Suite
from stcli.config.experiment import ExperimentConfig
from stcli.config.layers import Labels, read_builtin_config
from stcli.data.catalog import RemoteFile, find_entry
from stcli.errors import InputError
from stcli.evaluation.loading import load_task
from tests.samples import make_traffic

SLOT_COUNT = 7 * 288
NODE_COUNT = 12
EDGES = [(7, 2), (2, 5), (2, 5), (11, 0)]


@pytest.fixture
def mirror(monkeypatch):
    """Return an empty mirror, from which files are accepted whatever their checksum."""
    monkeypatch.setattr(RemoteFile, "verify_checksum", lambda self, path: True)
    monkeypatch.setenv("STCLI_MIRROR", str(Path.cwd()))
    return Path.cwd()


def write_values(name, channel_count):
    """Write (slot, node, channel) values with a few zeros, and return channel 0."""
    values = np.random.default_rng(0).normal(size=(SLOT_COUNT, NODE_COUNT, channel_count)).cumsum(0).round() + 300
    values[-30:-20, 1] = 0
    np.savez(name, data=values)
    return values[..., 0]


def write_edges(name, header, ids=range(NODE_COUNT), newline="\n"):
    rows = [f"{ids[source]},{ids[target]},{0.4 * source}" for source, target in EDGES]
    Path(name).write_text(newline.join([header, *rows, ""]), newline="")


def list_edges(data, **keys):
    return set(map(tuple, np.argwhere(stcli.load_data(data, **keys).graphs["Neighbor"]).tolist()))


def check_inertia(data, values):
    """Compare HistoricalInertia with the protocol as papers state it, for a split of 60/20/20."""
    windows = np.lib.stride_tricks.sliding_window_view(values, 24, axis=0)
    test = windows[round(0.6 * len(windows)) + round(0.2 * len(windows)) :]
    errors = np.abs(test[..., :12] - test[..., 12:])[test[..., 12:] != 0]
    result = stcli.train("HistoricalInertia", data).summarize()
    assert (result["scored"], result["metrics"]["mae"]) == (errors.size, pytest.approx(errors.mean()))


@pytest.mark.parametrize(("name", "channel_count"), [("PEMS04", 3), ("PEMS07", 1)])
def test_pems_config_reads_flow_and_edges_by_index(mirror, name, channel_count):
    write_edges(f"{name}.csv", "from,to,cost")
    check_inertia(f"{name.lower()}_12", write_values(f"{name}.npz", channel_count))
    assert list_edges(f"{name.lower()}_12") == set(EDGES)


def test_pems03_config_joins_edges_by_listed_ids(mirror):
    ids = [str(313_344 + 7 * index % NODE_COUNT) for index in range(NODE_COUNT)]
    Path("PEMS03.txt").write_text("\r\n".join(ids), newline="")
    write_edges("PEMS03.csv", "from,to,distance", ids, "\r\r\n")
    check_inertia("pems03_12", write_values("PEMS03.npz", 1))
    assert list_edges("pems03_12") == set(EDGES)
    Path("own.csv").write_text("from,to\n0,1\n")
    assert list_edges("pems03_12", graph_file="own.csv") == {(0, 1)}


@pytest.mark.parametrize("text", ["a\nb\n", "a\n" * NODE_COUNT, ""])
def test_graph_ids_file_without_one_id_per_node_raises(mirror, text):
    write_values("PEMS03.npz", 1)
    write_edges("PEMS03.csv", "from,to,distance")
    Path("PEMS03.txt").write_text(text)
    with pytest.raises(InputError, match=r"graph_ids_file:PEMS03\.txt"):
        stcli.inspect("pems03_12")


@pytest.mark.parametrize("number_format", ["%g", "%.18e", "%d"])
def test_pemsd7m_config_skips_weekends_and_weights_distances(mirror, number_format):
    offsets = 1000.0 * np.arange(NODE_COUNT)
    distances = abs(offsets - offsets[:, None])
    np.savetxt("PeMSD7_W_228.csv", distances, number_format, ",")
    check_inertia("pemsd7m_12", write_values("data.npz", 3))
    data = stcli.load_data("pemsd7m_12", weighted_graphs=True)
    assert data.series.clock.get_weekdays(np.arange(0, SLOT_COUNT, 288)).tolist() == [1, 2, 3, 4, 0, 1, 2]
    kernel = np.exp(-((distances / distances[distances > 0].std()) ** 2))
    assert data.graphs["Neighbor"] == pytest.approx(kernel * (kernel >= 0.1))


def test_weekdays_only_with_start_on_weekend_raises():
    np.save("values.npy", make_traffic())
    with pytest.raises(InputError, match="weekdays_only"):
        stcli.inspect("values.npy", start="2024-01-06", slot="6h", weekdays_only=True)


def test_read_hdf5_in_zip_matches_bare_file():
    with h5py.File("speed.h5", "w") as file:
        group = file.create_group("speed")
        group.attrs.update(pandas_type="frame", nblocks=1)
        group["axis0"] = group["block0_items"] = np.arange(400, 405)
        group["axis1"] = pd.date_range("2024-01-01", periods=120, freq="6h", unit="ns").asi8
        group["axis1"].attrs["kind"] = "datetime64"
        group["block0_values"] = make_traffic()
    with zipfile.ZipFile("speed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("speed.h5", "data/speed.h5")
        archive.writestr("__MACOSX/data/._speed.h5", "")
    assert np.array_equal(stcli.inspect("speed.zip").data.values, stcli.inspect("speed.h5").data.values)


def test_standard_suite_resolves_each_preset_and_has_its_published_score():
    variants = list(Suite.read("standard").iter_variants({}))
    assert len(variants) == 70
    for variant in variants:
        assert ExperimentConfig.read(variant.model, variant.data, variant.overrides).data.labels.preset == "published"
        assert variant.model in Labels.from_raw(read_builtin_config("data", variant.data)).published[0].scores["mae"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "window_counts", "expected", "edge_count"),
    [
        ("metr_la_12", (23_974, 3_425, 6_850), (6.7963, 14.2102, 16.7159), 1_515),
        ("pems_bay_12", (36_465, 5_209, 10_419), (3.0532, 7.0253, 6.8438), 2_369),
        ("pems08_12", (10_700, 3_567, 3_566), (34.6608, 50.4515, 21.6314), 277),
    ],
)
def test_historical_inertia_on_real_files_matches_published(real_data, name, window_counts, expected, edge_count):
    if not all(file.find_copy(real_data) for file in find_entry(name).files):
        pytest.skip(f"the mirror lacks a file of {name}")
    config = ExperimentConfig.read("HistoricalInertia", name, {})
    task = load_task(config.data)
    (fold,) = task.folds
    assert (len(fold.train) - 12, len(fold.validation), len(task.get_origins(fold))) == window_counts
    assert task.series.graphs["Neighbor"].sum() == edge_count
    metrics = stcli.train("HistoricalInertia", name).metrics
    assert (metrics["mae"], metrics["rmse"], 100 * metrics["mape"]) == pytest.approx(expected, abs=0.001)
