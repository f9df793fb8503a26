"""Every setting of a run. Each YAML key is a flag: ``q: {lr: 0.1}`` is ``--q.lr 0.1``.

Nothing heavy is imported here, so that help and mistakes are answered at once.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

LAYERS = ("gcn", "sage", "sage_max", "sage_lstm", "gat", "gin", "mpnn", "khop")
Metric = Literal["accuracy", "macro_f1", "roc_auc", "average_precision", "hits_at_k", "mrr"]
_OF_CLASSES: tuple[Metric, ...] = "accuracy", "macro_f1", "roc_auc", "average_precision"
_OF_LINKS: tuple[Metric, ...] = "roc_auc", "average_precision", "hits_at_k", "mrr"
TASK_METRICS = {"node": _OF_CLASSES, "link": _OF_LINKS, "graph": _OF_CLASSES}
Scaling = Literal["none", "row", "binary_row", "standard"]
Draw = Literal["sample", "argmax", "expectation"]


@dataclass(frozen=True)
class DataConfig:
    """The graph."""

    source: str = "generated:demo"
    """cora, citeseer, pubmed, ogbn-arxiv|products|papers100M, generated:demo|arxiv|products,
    TU/NAME, or the path of a prepared store, an .npz file, or a folder in TU's or the GMNN
    authors' text format."""
    root: str | None = None
    """Folder of downloads in PyG's or OGB's layout; it may be read-only. null: the cache."""
    cache: str | None = None
    """Folder for prepared stores. null: gmnn-scale under XDG_CACHE_HOME."""
    stage: str | None = None
    """Copy the store to this folder on each node, and read it there. $NAME is expanded."""
    split: int = 0
    """Which of the graph's splits to use. For --task graph: train this fold only."""
    directed: bool = False
    """Pass messages from source to target only."""
    ignore_edges: bool = False
    """Train as if the graph had no edges, which makes q a multilayer perceptron."""
    feature_bits: Literal[16, 32] = 32
    """Bits per dense feature in the store. Features that 16 bits would spoil keep 32."""
    scaling: Scaling = "none"
    """row: each node's features sum to 1. binary_row: the same, once non-zeros are set to 1.
    standard: each column is standardised."""


@dataclass(frozen=True)
class NetworkConfig:
    """q, which predicts labels from features."""

    layer: str = "sage"
    """gcn, sage, sage_max, sage_lstm, gat, gin, mpnn, khop, or a bipartite PyG conv's import
    path, such as torch_geometric.nn.GraphConv."""
    layer_args: dict[str, Any] | None = None
    """Keyword arguments for a PyG conv."""
    depth: int = 2
    """Number of hops."""
    width: int = 64
    """Hidden width."""
    heads: int = 4
    """Attention heads of gat; they divide the width."""
    residual: bool = False
    """Add each layer's output to its input, between a linear encoder and a linear head."""
    norm: Literal["none", "layer", "batch"] = "none"
    """Normalisation before each activation."""
    bias: bool = True
    """Give the layers biases."""
    init: Literal["glorot", "paper"] = "glorot"
    """Initial weights. paper: uniform in ±1/√(output width)."""
    input_dropout: float = 0.0
    """Dropout on input values."""
    node_dropout: float = 0.0
    """Dropout on whole input rows."""
    dropout: float = 0.5
    """Dropout on hidden values."""
    consistency: float = 0.0
    """Weight of the loss that makes two noisy passes agree, on all nodes."""
    batch_size: int | None = 1024
    """Seed nodes, links or graphs per step. null: all of them, up to link.most_hidden."""
    fanout: int | list[int] | None = 10
    """Neighbours sampled per node: one number, or one per hop from the seeds outward. -1 or null:
    all of them."""
    optimizer: Literal["adam", "adamw", "rmsprop"] = "adam"
    """The optimiser, whose state carries over from phase to phase."""
    lr: float = 0.01
    """Learning rate."""
    weight_decay: float = 0.0
    """Weight decay, on all but the norms."""
    averaging: float = 0.0
    """Validate and keep a moving average of the weights, with this decay per step."""

    @property
    def fanout_per_hop(self) -> list[int]:
        if isinstance(self.fanout, list):
            return self.fanout
        return [-1 if self.fanout is None else self.fanout] * self.depth


@dataclass(frozen=True)
class PConfig(NetworkConfig):
    """p, which predicts a node's label from the labels around it."""

    use_features: bool = True
    """Give p the features beside the labels."""
    feature_scale: float = 1.0
    """Factor on the features, beside one-hot labels."""
    folds: int | None = 5
    """p scores one of this many folds at a time, with the fold's labels hidden. null: p sees a
    node's own label, as in the paper."""


@dataclass(frozen=True)
class PhaseConfig:
    """Pretraining of q on the gold labels, which for links and graphs is all of training."""

    epochs: int | None = 100
    """Budget in epochs. Setting it lifts an earlier budget in steps."""
    steps: int | None = None
    """Budget in steps. Setting it lifts an earlier budget in epochs."""
    epoch_steps: int | None = None
    """Steps in an epoch, after which comes validation. null: one pass over the phase's nodes."""
    patience: int | None = None
    """Stop after this many epochs without a better validation score; for nodes, better by over
    0.05 points. null: never."""
    restore_best: bool = True
    """Go on from the best epoch's weights and optimiser state, not from the last's."""


@dataclass(frozen=True)
class EMPhaseConfig(PhaseConfig):
    """One half of an EM round: the M-step trains p, and the E-step trains q."""

    pseudo_weight: float | None = 0.5
    """The pseudo-labels' part of the loss; gold labels have the rest. null: a plain mean over all
    nodes, as in the paper."""


@dataclass(frozen=True)
class EMConfig:
    """The EM rounds."""

    rounds: int = 1
    """Most rounds to run. 0 trains q on the gold labels alone."""
    patience: int | None = 2
    """Stop after this many rounds in which neither q nor p improved on validation, by over 0.05
    points. In the first round, only q can. null: never."""
    teacher: Literal["p", "q"] = "p"
    """Whose labels q learns in an E-step. q: its own draw, which is self-training, with no p."""
    draw: Draw = "sample"
    """How a round's labels come from q's distribution."""
    temperature: float = 0.1
    """Temperature of that distribution."""
    pool: int | None = None
    """Most nodes to get pseudo-labels, validation and test nodes first. null: all of them."""


@dataclass(frozen=True)
class LinkConfig:
    """Link prediction (--task link)."""

    valid_share: float = 0.05
    """The share of links that is held out for validation."""
    test_share: float = 0.1
    """The share of links that is held out for testing."""
    most_held_out: int = 20_000
    """Most links in each of those sets."""
    most_hidden: float = 0.25
    """Largest share of the training links in one batch, which cannot see them."""
    k: int = 50
    """The K of Hits@K."""


@dataclass(frozen=True)
class GraphConfig:
    """Graph classification (--task graph)."""

    pooling: Literal["sum", "mean", "max"] = "sum"
    """How a graph's nodes become one row."""
    dropout: float = 0.5
    """Dropout in the MLP that reads that row."""
    folds: int = 10
    """Stratified folds. Each is tested once, with the next one as its validation set."""
    every_fold: bool = True
    """Train a model for each fold. false, as when data.split is given: for that fold only."""


@dataclass(frozen=True)
class TrainerConfig:
    """The hardware."""

    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """auto: a GPU if there is one."""
    devices: int | None = None
    """Processes on each node, each with a GPU or a share of the CPUs. They divide each batch.
    null: as many as srun or torchrun has started, or else 1."""
    num_nodes: int | None = None
    """Nodes. null: as many as srun or torchrun has started."""
    threads: int | None = None
    """CPU threads of each process. null: its share of the CPUs that it may use."""
    sampler: Literal["auto", "numba", "torch", "pyg"] = "auto"
    """numba: on the CPU. torch: on the training device, which then holds the graph. pyg: PyG's
    NeighborSampler. auto: torch on a GPU that has room for the graph, and otherwise numba."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """auto: bf16 for mini-batches on hardware that has it, and otherwise fp32."""
    inference: Literal["auto", "exact", "mixed", "sampled"] = "auto"
    """exact: layer by layer, with all neighbours. sampled: in batches, with training's fan-out.
    mixed: sampled to validate an epoch, and otherwise exact. auto: exact for up to 5 million
    nodes, if its tables take at most half of the memory; mixed where that saves much time."""
    memory_gb: float | None = None
    """Each process's memory for tables with a row per node; the rest go to files under TMPDIR.
    null: 2, or its share of a quarter of the available memory if that is less."""
    checkpoint_minutes: float = 10.0
    """Time between checkpoints. One is also written after each phase, and on a signal."""


@dataclass(frozen=True)
class WandbConfig:
    """Weights & Biases."""

    mode: Literal["online", "offline", "disabled"] = "disabled"
    """offline: write to the run folder, for `wandb sync`. Only online sends anything."""
    project: str = "gmnn-scale"
    """The project that holds the run."""
    entity: str | None = None
    """The user or team that owns the project. null: your default."""
    name: str | None = None
    """The run's name. null: that of its folder."""
    group: str | None = None
    """A name shared by related runs, such as the seeds of one setting."""
    log_model: bool = False
    """Keep the checkpoint as an artifact."""


@dataclass(frozen=True)
class Config:
    """The run."""

    task: Literal["node", "link", "graph"] = "node"
    """What to predict: the labels of nodes, links between them, or the labels of whole graphs."""
    recipe: Literal["auto", "none"] = "auto"
    """auto: choose the settings that you leave out to suit the graph. none: they take the
    defaults shown here."""
    seed: int = 0
    """Seed of the weights, batches, noise and label draws, and of held-out links and folds."""
    metric: Metric = "accuracy"
    """The score that is reported, and that selects on validation. Links take roc_auc, which is
    their default, average_precision, hits_at_k or mrr."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced: every class counts the same in the gold loss."""
    run_dir: str | None = None
    """Folder for the results; an unfinished run in it goes on. null: one under runs/."""
    predict_nodes: Literal["all", "split"] = "all"
    """split: write predictions for the training, validation and test nodes only."""
    report: bool = True
    """Write report.html."""
    dry_run: bool = False
    """Print the plan, and the memory and disk that it needs, without training."""
    data: DataConfig = field(default_factory=DataConfig)
    q: NetworkConfig = field(default_factory=NetworkConfig)
    p: PConfig = field(default_factory=PConfig)
    pretrain: PhaseConfig = field(default_factory=PhaseConfig)
    m_step: EMPhaseConfig = field(default_factory=EMPhaseConfig)
    e_step: EMPhaseConfig = field(default_factory=EMPhaseConfig)
    em: EMConfig = field(default_factory=EMConfig)
    link: LinkConfig = field(default_factory=LinkConfig)
    graph: GraphConfig = field(default_factory=GraphConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
