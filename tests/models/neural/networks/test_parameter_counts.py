import pytest

from stcli.data.series import Grid
from stcli.models.neural.trainer import count_parameters
from tests.models.neural.helpers import PATH_GRAPH, UNDIRECTED_GRAPH, build_network

ALL_WINDOWS = (6, 7, 4)
CLOSENESS_ONLY = (12, 0, 0)
NO_CALENDAR = {"with_calendar": False}
METR_LA = {"nodes": 207, "horizon": 12, "slots_per_day": 288}
PEMS08 = METR_LA | {"nodes": 170}
GRID_KEYS = {"nodes": 256, "grid": Grid.full(16, 16)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "lengths", "keys", "expected"),
    [
        ("LSTM", (6, 0, 0), {"nodes": 717}, 6_821_581),
        ("ST_MGCN", ALL_WINDOWS, {"graphs": [PATH_GRAPH] * 3}, 286_574),
        ("DCRNN", CLOSENESS_ONLY, NO_CALENDAR, 371_392),
        ("DCRNN", CLOSENESS_ONLY, {"graphs": [UNDIRECTED_GRAPH]}, 372_352),
        ("DCRNN", CLOSENESS_ONLY, {"num_rnn_layers": 1, "filter_type": "random_walk"} | NO_CALENDAR, 75_328),
        ("AGCRN", CLOSENESS_ONLY, {"nodes": 307, "horizon": 12}, 748_810),
        ("GeoMAN", (12, 12, 12), {"nodes": 207}, 696_804),
        ("GeoMAN", (12, 12, 12), {"nodes": 207, "horizon": 6}, 696_804),
        ("STGCN", CLOSENESS_ONLY, {"nodes": 228, "horizon": 3}, 333_604),
        ("STGCN", ALL_WINDOWS, {"nodes": 207}, 483_983),
        ("GraphWaveNet", CLOSENESS_ONLY, {"nodes": 207, "horizon": 12}, 300_952),
        ("ASTGCN", CLOSENESS_ONLY, {"nodes": 307, "horizon": 12}, 450_031),
        ("GMAN", CLOSENESS_ONLY, {}, 210_625),
        ("GMAN", CLOSENESS_ONLY, {"num_blocks": 5, "spatial_dimensions": 64, "slots_per_day": 288}, 900_801),
        ("STSGCN", CLOSENESS_ONLY, {"nodes": 307, "horizon": 12}, 2_024_445),
        ("STSGCN", CLOSENESS_ONLY, {"nodes": 307}, 1_661_170),
        ("MTGNN", ALL_WINDOWS, {"nodes": 207, "layer_norm_affine": False} | NO_CALENDAR, 121_409),
        ("MTGNN", CLOSENESS_ONLY, {"nodes": 207, "horizon": 12}, 402_284),
        ("STID", CLOSENESS_ONLY, {"nodes": 207, "horizon": 12, "slots_per_day": 288}, 117_868),
        ("STGCN", CLOSENESS_ONLY, PEMS08 | {"preset": "published"}, 212_300),
        ("AGCRN", CLOSENESS_ONLY, PEMS08 | {"preset": "published", "source": "pems08_12"}, 150_112),
        ("STAEformer", CLOSENESS_ONLY, METR_LA, 1_258_980),
        ("STAEformer", CLOSENESS_ONLY, PEMS08, 1_223_460),
        ("HimNet", CLOSENESS_ONLY, METR_LA, 1_250_937),
        ("HimNet", CLOSENESS_ONLY, PEMS08 | {"preset": "published", "source": "pems08_12"}, 2_069_573),
        ("PatchSTG", CLOSENESS_ONLY, {"nodes": 716, "horizon": 12, "slots_per_day": 96, "node_dims": 64}, 2_284_844),
        ("PatchSTG", CLOSENESS_ONLY, METR_LA | {"node_dims": 64}, 2_258_412),
        ("DeepST", ALL_WINDOWS, GRID_KEYS, 194_561),
        ("ST_ResNet", ALL_WINDOWS, GRID_KEYS, 898_755),
    ],
)
def test_builtin_network_has_expected_parameter_count(model, lengths, keys, expected):
    assert count_parameters(build_network(model, lengths, **keys)[0]) == expected
