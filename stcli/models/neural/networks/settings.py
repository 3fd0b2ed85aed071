"""The keys of each series network. The architecture defaults are the authors' sizes."""

from typing import Any, ClassVar, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from stcli.graphs.settings import GraphSettings
from stcli.models.neural.settings import (
    OUTPUT_ACTIVATION,
    Activation,
    GridNetworkSettings,
    NetworkSettings,
    OneGraphSettings,
)
from stcli.settings import override_default, setting

_NETWORKS = "stcli.models.neural.networks"


def _declare_dropout(rate: float) -> Any:
    return setting(rate, "Dropout rate.", ge=0, lt=1)


class STMetaSettings(NetworkSettings, GraphSettings):
    """The keys of STMeta."""

    model = "STMeta"
    network = f"{_NETWORKS}.stmeta:STMeta"

    st_method: Literal["GCLSTM", "DCRNN", "LSTM", "GRU"] = setting(
        "GCLSTM", "The recurrent cell. LSTM and GRU read no graph."
    )
    gcn_k: int = setting(1, "Hops of each graph convolution.", ge=0)
    gcn_layers: int = setting(1, "Graph convolutions per gate. The architecture has one.", ge=1, le=1)
    gclstm_layers: int = setting(1, "Stacked cells in each encoder.", ge=1)
    num_hidden_units: int = setting(64, "Width of a cell's state.", ge=1)
    temporal_merge: Literal["gal", "concat"] = setting("gal", "Merge the windows by attention or by concatenation.")
    temporal_merge_gal_units: int = setting(64, "Width of the attention over windows.", ge=1)
    temporal_merge_gal_num_heads: int = setting(2, "Heads of the attention over windows.", ge=1)
    graph_merge: Literal["gal", "concat"] = setting("gal", "Merge the graphs by attention or by concatenation.")
    graph_merge_gal_units: int = setting(64, "Width of the attention over graphs.", ge=1)
    graph_merge_gal_num_heads: int = setting(2, "Heads of the attention over graphs.", ge=1)
    num_filter_conv1x1: int = setting(32, "Width of the two dense layers of the head.", ge=1)
    output_activation: Activation = setting("linear", OUTPUT_ACTIVATION)

    def get_graph_settings(self) -> GraphSettings | None:
        """Return None for the cells that read no graph."""
        return self if self.st_method in ("GCLSTM", "DCRNN") else None


class LSTMSettings(NetworkSettings):
    """The keys of LSTM."""

    model = "LSTM"
    network = f"{_NETWORKS}.lstm:LSTM"
    external_keys = ()

    num_layers: int = setting(2, "Stacked LSTMs.", ge=1)
    num_units: int = setting(512, "Width of each recurrent state.", ge=1)


class STMGCNSettings(NetworkSettings, GraphSettings):
    """The keys of ST_MGCN."""

    model = "ST_MGCN"
    network = f"{_NETWORKS}.st_mgcn:STMGCN"

    lstm_layers: int = setting(3, "Stacked LSTMs for each graph.", ge=1)
    lstm_units: int = setting(64, "Width of each recurrent state.", ge=1)
    gcl_k: int = setting(2, "Hops of the multi-graph convolution.", ge=0)
    gcl_l: int = setting(1, "Layers of the multi-graph convolution.", ge=1)
    dropout: float = _declare_dropout(0.1)


class DCRNNSettings(OneGraphSettings):
    """The keys of DCRNN."""

    model = "DCRNN"
    network = f"{_NETWORKS}.dcrnn:DCRNN"
    external_keys = ("with_calendar",)

    num_rnn_layers: int = setting(2, "Stacked cells in the encoder, and in the decoder.", ge=1)
    num_rnn_units: int = setting(64, "Width of each recurrent state.", ge=1)
    max_diffusion_step: int = setting(2, "Hops of each diffusion.", ge=0)
    filter_type: Literal["dual_random_walk", "random_walk"] = setting(
        "dual_random_walk", "Diffuse in both directions, or only along the edges."
    )
    cl_decay_steps: PositiveInt | None = setting(
        None, "Scheduled sampling's k; the authors' is 2000. Null: their curve over this training's length."
    )


class AGCRNSettings(NetworkSettings):
    """The keys of AGCRN."""

    model = "AGCRN"
    network = f"{_NETWORKS}.agcrn:AGCRN"
    external_keys = ()

    num_layers: int = setting(2, "Stacked cells.", ge=1)
    rnn_units: int = setting(64, "Width of each recurrent state.", ge=1)
    embed_dim: int = setting(10, "Width of a node's embedding.", ge=1)
    cheb_order: int = setting(2, "Terms of each graph convolution, the identity included.", ge=1)
    initialization: Literal["scaled", "glorot"] = setting(
        "scaled", "scaled suits a few epochs. glorot is the authors', and starts near 0."
    )
    with_time_of_day: bool = setting(False, "Add the time of day to each input step.")


class GeoMANSettings(NetworkSettings):
    """The keys of GeoMAN."""

    model = "GeoMAN"
    network = f"{_NETWORKS}.geoman:GeoMAN"
    bytes_per_node_pair = 24

    n_stacked_layers: int = setting(2, "Stacked LSTMs in the encoder, and in the decoder.", ge=1)
    n_hidden_units: int = setting(128, "Width of each recurrent state.", ge=1)
    geo_weight: float = setting(0.2, "Weight of proximity in global attention, if all nodes are located.", ge=0, lt=1)
    dropout: float = _declare_dropout(0.3)


class STGCNSettings(OneGraphSettings):
    """The keys of STGCN."""

    model = "STGCN"
    network = f"{_NETWORKS}.stgcn:STGCN"
    external_keys = ()

    ks: int = setting(3, "Terms of each graph convolution, the identity included.", ge=1)
    kt: int = setting(3, "Kernel size of each temporal convolution.", ge=1)
    direct_head: bool = setting(False, "Output all steps at once through a ReLU layer, also on closeness alone.")
    bottleneck: bool = setting(False, "Use the paper's blocks: widths 64-16-64, and gates on both temporal layers.")
    dropout: float = _declare_dropout(0)


class GraphWaveNetSettings(OneGraphSettings):
    """The keys of GraphWaveNet."""

    model = "GraphWaveNet"
    network = f"{_NETWORKS}.graph_wavenet:GraphWaveNet"
    external_keys = ("with_calendar",)

    nhid: int = setting(32, "Width of a layer. Skips are 8 times as wide, and the head 16 times.", ge=1)
    blocks: PositiveInt | None = setting(None, "Blocks of layers. Null: 4, or enough to cover the oldest input.")
    layers: int = setting(2, "Layers in a block, with dilations 1, 2, 4 and so on.", ge=1)
    aptonly: bool = setting(False, "Diffuse over the adaptive graph only.")
    randomadj: bool = setting(True, "Initialize the adaptive graph randomly, not from the predefined graph.")
    dropout: float = _declare_dropout(0.3)

    def get_graph_settings(self) -> GraphSettings | None:
        """Return None if only a randomly initialized adaptive graph is used."""
        return None if self.aptonly and self.randomadj else super().get_graph_settings()

    @model_validator(mode="after")
    def _check_receptive_field(self) -> Self:
        receptive_field = 1 + (self.blocks or 0) * (2**self.layers - 1)
        if self.blocks and receptive_field < self.sequence_length:
            raise ValueError(
                f"blocks:{self.blocks} gives a receptive field of {receptive_field} steps, but the windows have "
                f"{self.sequence_length}. Increase blocks, or set it to null"
            )
        return self


class ASTGCNSettings(OneGraphSettings):
    """The keys of ASTGCN."""

    model = "ASTGCN"
    network = f"{_NETWORKS}.astgcn:ASTGCN"
    bytes_per_node_pair = 16
    external_keys = ()

    nb_block: int = setting(2, "Blocks in each window's component.", ge=1)
    K: int = setting(3, "Terms of each graph convolution, the identity included.", ge=1)
    nb_chev_filter: int = setting(64, "Width of the graph convolutions.", ge=1)
    nb_time_filter: int = setting(64, "Width of the temporal convolutions.", ge=1)


class GMANSettings(OneGraphSettings):
    """The keys of GMAN."""

    model = "GMAN"
    network = f"{_NETWORKS}.gman:GMAN"
    bytes_per_node_pair = 16
    external_keys = ()

    num_blocks: int = setting(1, "Blocks in the encoder, and in the decoder: the paper's L.", ge=1)
    num_heads: int = setting(8, "Attention heads: the paper's K.", ge=1)
    head_units: int = setting(8, "Width of each head: the paper's d.", ge=1)
    causal: bool = setting(True, "Mask later steps in the temporal attention.")
    spatial_dimensions: int = setting(32, "node2vec: width of a node's vector.", ge=1)
    spatial_p: float = setting(2, "node2vec: return parameter. Larger values backtrack less.", ge=0.01, le=100)
    spatial_q: float = setting(1, "node2vec: in-out parameter. Larger values stay more local.", ge=0.01, le=100)
    spatial_num_walks: int = setting(100, "node2vec: walks from each node.", ge=1)
    spatial_walk_length: int = setting(80, "node2vec: nodes in each walk.", ge=2)

    @property
    def width(self) -> int:
        """The width of all heads together."""
        return self.num_heads * self.head_units


class STSGCNSettings(OneGraphSettings):
    """The keys of STSGCN."""

    model = "STSGCN"
    network = f"{_NETWORKS}.stsgcn:STSGCN"
    bytes_per_node_pair = 144
    external_keys = ()

    num_layers: int = setting(4, "Layers, each of which shortens the sequence by two steps.", ge=1)
    filters: int = setting(64, "Width of the graph convolutions.", ge=1)
    module_type: Literal["individual", "sharing"] = setting(
        "individual", "Separate weights for each window of three steps, or shared weights."
    )
    act_type: Literal["GLU", "relu"] = setting("GLU", "The activation of the graph convolutions.")


class MTGNNSettings(NetworkSettings):
    """The keys of MTGNN."""

    model = "MTGNN"
    network = f"{_NETWORKS}.mtgnn:MTGNN"
    external_keys = ("with_calendar",)

    layers: int = setting(3, "Layers of an inception and a graph convolution.", ge=1)
    dilation_exponential: int = setting(1, "Factor by which the dilation grows from layer to layer.", ge=1)
    gcn_depth: int = setting(2, "Hops of each mix-hop propagation.", ge=0)
    propalpha: float = setting(0.05, "Fraction of the input that each hop retains.", ge=0, le=1)
    subgraph_size: int = setting(20, "Maximum edges per node in the learned graph.", ge=1)
    tanhalpha: float = setting(3, "Saturation rate of the learned graph's weights.", gt=0)
    layer_norm_affine: bool = setting(True, "Give the normalization a gain and an offset.")
    dropout: float = _declare_dropout(0.3)
    cl: bool = setting(True, "Curriculum: train on the first step of the horizon, and add the others one by one.")
    step_size1: PositiveInt | None = setting(
        None, "Updates per curriculum step; the authors' is 2500. Null: all steps by the middle of training."
    )


class STIDSettings(NetworkSettings):
    """The keys of STID."""

    model = "STID"
    network = f"{_NETWORKS}.stid:STID"
    external_keys = ("with_calendar",)

    num_layer: int = setting(3, "Residual layers.", ge=1)
    embed_dim: int = setting(32, "Width of the history embedding.", ge=1)
    node_dim: int = setting(32, "Width of the node embedding.", ge=1)
    temp_dim_tid: int = setting(32, "Width of the slot-of-day embedding.", ge=1)
    temp_dim_diw: int = setting(32, "Width of the weekday embedding.", ge=1)
    if_node: bool = setting(True, "Embed the node.")
    if_T_i_D: bool = setting(True, "Embed the slot of the day.")
    if_D_i_W: bool = setting(True, "Embed the weekday.")
    dropout: float = _declare_dropout(0.15)


class DeepSTSettings(GridNetworkSettings):
    """The keys of DeepST."""

    model = "DeepST"
    network = f"{_NETWORKS}.deepst:DeepST"


class STResNetSettings(GridNetworkSettings):
    """The keys of ST_ResNet."""

    model = "ST_ResNet"
    network = f"{_NETWORKS}.st_resnet:STResNet"

    num_residual_unit: int = setting(4, "Residual units for each window.", ge=0)


class STAEformerSettings(NetworkSettings):
    """The keys of STAEformer."""

    model = "STAEformer"
    network = f"{_NETWORKS}.staeformer:STAEformer"
    external_keys = ("with_calendar",)

    input_embedding_dim: int = setting(24, "Width of the embedding of a step's values.", ge=1)
    tod_embedding_dim: int = setting(24, "Width of the slot-of-day embedding.", ge=1)
    dow_embedding_dim: int = setting(24, "Width of the weekday embedding.", ge=1)
    adaptive_embedding_dim: int = setting(80, "Width of the free embedding of each step and node.", ge=0)
    feed_forward_dim: int = setting(256, "Hidden width of each feed-forward layer.", ge=1)
    num_heads: int = setting(4, "Attention heads.", ge=1)
    num_layers: int = setting(3, "Layers along time, and along nodes.", ge=1)
    dropout: float = override_default(STIDSettings, "dropout", 0.1)

    @property
    def width(self) -> int:
        """The width of a token."""
        return self.input_embedding_dim + self.tod_embedding_dim + self.dow_embedding_dim + self.adaptive_embedding_dim

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % self.num_heads:
            raise ValueError(
                f"num_heads:{self.num_heads} does not divide {self.width}, the sum of the four embedding widths. "
                "Change num_heads or a width"
            )
        return self


class HimNetSettings(NetworkSettings):
    """The keys of HimNet."""

    model = "HimNet"
    network = f"{_NETWORKS}.himnet:HimNet"
    external_keys = ("with_calendar",)

    hidden_dim: int = setting(64, "Width of each recurrent state.", ge=1)
    tod_embedding_dim: int = setting(8, "Width of the slot-of-day embedding.", ge=1)
    dow_embedding_dim: int = setting(8, "Width of the weekday embedding.", ge=1)
    node_embedding_dim: int = setting(16, "Width of the node embedding.", ge=1)
    st_embedding_dim: int = setting(16, "Width of the decoder's embedding of each sample and node.", ge=1)
    cl_decay_steps: PositiveInt | None = setting(
        None, "Scheduled sampling's k; the authors' is 6000. Null: DCRNN's curve over this training's length."
    )


class PatchSTGSettings(NetworkSettings):
    """The keys of PatchSTG."""

    model = "PatchSTG"
    network = f"{_NETWORKS}.patchstg:PatchSTG"
    external_keys = ("with_calendar",)
    max_batch_nodes: ClassVar[int] = 16_000
    """The default `batch_size` shrinks until it holds at most this many nodes."""

    input_dims: int = setting(64, "Width of the history embedding.", ge=1)
    node_dims: int = setting(32, "Width of the node embedding.", ge=1)
    tod_dims: int = setting(32, "Width of the slot-of-day embedding.", ge=1)
    dow_dims: int = setting(32, "Width of the weekday embedding.", ge=1)
    layers: int = setting(5, "Blocks, each with attention within patches and then across them.", ge=1)
    tree_depth: NonNegativeInt | None = setting(
        None, "Levels of the k-d tree. Null: of the two deepest that fit, the one that pads less."
    )
    patch_count: PositiveInt | None = setting(None, "Patches, a power of 2. Null: about the root of the node count.")
    dropout: float = override_default(STIDSettings, "dropout", 0.1)

    @property
    def width(self) -> int:
        """The width of a token."""
        return self.input_dims + self.node_dims + self.tod_dims + self.dow_dims
