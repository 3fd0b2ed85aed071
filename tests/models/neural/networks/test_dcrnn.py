import pytest

from stcli.models.neural.backend import ops
from stcli.models.neural.networks.dcrnn import DCRNN
from tests.models.neural.helpers import (
    NODE_COUNT,
    UNDIRECTED_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    get_nonzero_indices,
    make_noise,
    make_training_state,
)
from tests.samples import fit_model, make_traffic


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filter_type", "expected_nodes"), [("random_walk", [4, 5, 6]), ("dual_random_walk", [2, 3, 4, 5, 6])]
)
def test_dcrnn_diffusion_covers_k_hops_in_selected_directions(filter_type, expected_nodes):
    network, _ = build_network("DCRNN", filter_type=filter_type)
    x = ops.ones((NODE_COUNT, 1, 1))
    assert get_nonzero_indices(compute_gradient(lambda: sum(network.basis(x))[4], x)) == expected_nodes


@pytest.mark.slow
def test_dcrnn_teacher_forcing_ratio_follows_published_curve():
    fixed, adaptive = (build_network("DCRNN", cl_decay_steps=k)[0] for k in (2000, None))
    assert [
        float(fixed.compute_teacher_forcing_ratio(make_training_state(0, i))) for i in (0, 15_202)
    ] == pytest.approx([0.9995, 0.5], abs=1e-4)
    ratios = [
        float(adaptive.compute_teacher_forcing_ratio(make_training_state(0, 5, progress)))
        for progress in (0, 15_202 / 37_500, 1)
    ]
    assert ratios == pytest.approx([0.9995, 0.5, 0], abs=1e-4)


@pytest.mark.slow
def test_fit_increments_updates_and_progress(monkeypatch):
    def return_updates(self, error, counted, lesson):
        return 0 * ops.sum(error) + lesson.updates + lesson.progress / 10

    monkeypatch.setattr(DCRNN, "training_loss", return_updates)
    keys = {"closeness_len": 1, "period_len": 0, "trend_len": 0, "num_rnn_layers": 1, "batch_size": 200, "max_epoch": 4}
    history = fit_model("DCRNN", make_traffic(), **keys).report.history
    assert [epoch["loss"] for epoch in history] == pytest.approx([0, 1.025, 2.05, 3.075])


@pytest.mark.slow
def test_dcrnn_teacher_forcing_changes_only_later_steps():
    network, batch = build_network("DCRNN", horizon=3, cl_decay_steps=10**9)

    def list_changed_steps(updates):
        first, second = (
            network(
                batch._replace(lesson=make_training_state(make_noise(2, 3, NODE_COUNT, 1, seed=seed), updates)),
                training=True,
            )
            for seed in (0, 1)
        )
        return [are_different(first[:, step], second[:, step]) for step in range(3)]

    assert (list_changed_steps(0), list_changed_steps(1e12)) == ([False, True, True], [False] * 3)
    unforced = network(batch._replace(lesson=make_training_state(make_noise(2, 3, NODE_COUNT, 1), 1e12)), training=True)
    assert not are_different(unforced, network(batch))


@pytest.mark.slow
def test_dcrnn_on_undirected_graph_equals_separate_walks(monkeypatch):
    network, batch = build_network("DCRNN", graphs=[UNDIRECTED_GRAPH], horizon=2)
    monkeypatch.setattr("stcli.models.neural.layers.graph.np.array_equal", lambda *_: False)
    separate, _ = build_network("DCRNN", graphs=[UNDIRECTED_GRAPH], horizon=2)
    term_counts = [len(set(map(id, model.basis(ops.ones((NODE_COUNT, 1, 1)))))) for model in (network, separate)]
    assert term_counts == [3, 5]
    assert not are_different(network(batch), separate(batch))
