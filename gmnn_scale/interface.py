"""The Python API, which the command line calls too.

A graph is given as ``data``, which is one of:

- a name or a path, as for ``--data.source``, or the store that `prepare` has returned;
- a `torch_geometric.data.Data`, or for graph classification a data set or a list of them;
- an edge table, with a node table beside it: data frames, or paths of CSV or Parquet files.
"""

import contextlib
import dataclasses
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmnn_scale import jobs, preparation
from gmnn_scale.datasets.tables.options import TableOptions
from gmnn_scale.errors import UserError
from gmnn_scale.graph.store import Graph
from gmnn_scale.placement import is_first_rank
from gmnn_scale.process import collector_paused, tuned_environment
from gmnn_scale.progress import logging_to_stderr
from gmnn_scale.reporting.run_folder import CHECKPOINT
from gmnn_scale.reporting.table_files import check_target
from gmnn_scale.settings import Settings, checked, merge, read_yaml

if TYPE_CHECKING:
    import pandas

    from gmnn_scale.training.checkpoint import Checkpoint
    from gmnn_scale.training.modules import PModule, QModule

PathLike = str | os.PathLike[str]
ConfigLike = PathLike | Mapping[str, Any] | None

_TABLE_OPTIONS = {"features", *(option.name for option in dataclasses.fields(TableOptions))}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".txt"}
_STORE_SETTINGS = "root", "cache", "directed", "feature_bits"
_LAYOUT = "source_column", "target_column", "edge_header"
_MOST_LINKS = 10_000
_OF_LINKS = dict.fromkeys(("pairs", "top_k"), "it needs a model trained with --task link")
_NOT_TO_PREDICT = {
    "node": _OF_LINKS,
    "link": {"probabilities": "links have no classes, and each pair's score is given anyway"},
    "graph": _OF_LINKS | {"embeddings": "each fold's model has different ones"},
}


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run. Scores run from 0 to 1."""

    run_dir: Path
    summary: dict[str, Any] = dataclasses.field(repr=False)  # as in summary.json
    metric: str
    valid: float
    test: float | None  # None without test labels

    def predict(self, data: Any = None, nodes: Any = None, **options: Any) -> Any:
        """`gmnn_scale.predict` with this run's model."""
        return predict(self.run_dir, data, nodes, **options)


def prepare(
    data: Any,
    nodes: Any = None,
    *,
    out: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Graph:
    """Build a graph's store in ``out``, or else in the cache. ``options`` are `prepare`'s flags."""
    paths = {name: Path(options[name]) for name in ("root", "cache") if options.get(name)}
    options |= paths | {"out": out and Path(out)}
    tables = sorted(options.keys() & _TABLE_OPTIONS)
    with _speaking(quiet):
        if _is_tables(data, nodes):
            options.pop("root", None)
            return preparation.prepare_tables(data, nodes, **options)
        if unknown := tables or sorted(options.keys() - {"out", *_STORE_SETTINGS}):
            hint = "Give an edge table and a node table, or leave it out."
            raise UserError(f"{unknown[0]} is not an option for this kind of graph. {hint}")
        if _is_pyg(data):
            options.pop("root", None)
            return preparation.prepare_pyg(data, **options)
        return preparation.prepare(_source(data), **options)


def fit(
    data: Any = None,
    nodes: Any = None,
    *,
    config: ConfigLike = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Train, or resume training, and write the run folder.

    Args:
        data: The graph, or its edge table. None: ``data.source`` of the config.
        nodes: The node table, with ``id_column`` and ``label_column`` among the options.
        config: A YAML file of settings, or a mapping of the same keys.
        quiet: Print nothing but warnings.
        options: Settings that win over the config's, such as ``task="link"`` or
            ``q={"lr": 0.1}``, and for tables the options of `prepare`.
    """
    with _speaking(quiet), tuned_environment():
        settings = _settings(data, nodes, config, options, quiet)
        run = jobs.run(settings, show_bar=not quiet)
    scores = (run.summary[name] for name in ("metric", "valid", "test"))
    return Result(run.run_dir.absolute(), run.summary, *scores)


def predict(
    run_dir: PathLike,
    data: Any = None,
    nodes: Any = None,
    *,
    ids: Any = None,
    pairs: Any = None,
    top_k: int | None = None,
    out: PathLike | None = None,
    probabilities: bool = False,
    embeddings: bool = False,
    quiet: bool = False,
    **options: Any,
) -> "pandas.DataFrame | None":
    """Label nodes or graphs, or predict links, with a run's model.

    Args:
        run_dir: The folder that `fit` wrote.
        data: A new graph, or its edge table. None: the training graph.
        nodes: The new node table. p uses any labels in it.
        ids: The nodes, or graphs, to predict for, in this order, or a file of them. None: all.
        pairs: For links: the pairs of ids to score, as a table like the edges' or a list.
        top_k: For links: list this many of each node's best new links.
        out: A new ``.parquet`` or ``.csv`` file to stream to. None: return a data frame.
        probabilities: Add a column for each class.
        embeddings: Add q's last hidden layer. For links: give each node's z.
        quiet: Print nothing but warnings.
        options: How new tables differ, such as ``id_column`` or ``drop_unknown``; ``features``;
            and ``root``, if the downloads have moved.
    """
    target = None if out is None else Path(out).expanduser()
    if target:
        check_target(target)
    if unknown := sorted(options.keys() - _TABLE_OPTIONS - {"root"}):
        raise UserError(f"{unknown[0]} is not an option of predict.")
    with _speaking(quiet), tuned_environment(), tempfile.TemporaryDirectory() as scratch:
        with collector_paused():
            from gmnn_scale import prediction
            from gmnn_scale.training.checkpoint import Checkpoint
        checkpoint = Checkpoint.read(Path(run_dir, CHECKPOINT).expanduser())
        task = checkpoint.config.task
        asked = {"pairs": pairs is not None, "top_k": top_k is not None, "ids": ids is not None}
        asked |= {"probabilities": probabilities, "embeddings": embeddings}
        _check_request(task, [name for name in asked if asked[name]], top_k)
        layout = {}  # of the pairs, unless there are new edges to describe
        if pairs is not None and not _is_tables(data, nodes):
            layout = {name: options.pop(name) for name in _LAYOUT if name in options}
        graph = _graph_to_label(checkpoint, data, nodes, options, Path(scratch))
        if task == "graph" and not graph.num_graphs:
            raise UserError(
                "The model labels whole graphs, and that source is one graph of nodes. Give a "
                "collection, such as a list of Data, even if it holds one graph."
            )
        if isinstance(ids, str | os.PathLike):
            ids = preparation.read_ids(ids, "graph_id" if task == "graph" else None)
        if ids is not None:
            ids = graph.graphs_of(ids) if task == "graph" else graph.nodes_of(ids)
        ends = None if pairs is None else preparation.read_pairs(pairs, graph, **layout)
        request = prediction.Request(ids, ends, top_k, probabilities, embeddings)
        table = prediction.predict(checkpoint, graph, request, target)
    return None if table is None else table.to_pandas()


def modules(
    data: Any = None,
    nodes: Any = None,
    *,
    config: ConfigLike = None,
    quiet: bool = False,
    **options: Any,
) -> tuple["QModule", "PModule"]:
    """An untrained q and p, for a Lightning Trainer of your own. The arguments are `fit`'s."""
    with _speaking(quiet):
        return jobs.modules(_settings(data, nodes, config, options, quiet))


def _settings(
    data: Any, nodes: Any, config: ConfigLike, options: dict[str, Any], quiet: bool
) -> Settings:
    """With ``data.source`` naming the graph, which is first stored if it is not a source."""
    for_tables = {name: options.pop(name) for name in options.keys() & _TABLE_OPTIONS}
    options |= {f"data.{name}": options.pop(name) for name in _STORE_SETTINGS if name in options}
    base = checked(config or {}) if isinstance(config, Mapping | None) else read_yaml(Path(config))
    settings = merge(base, checked(options))
    if for_tables or _is_pyg(data) or _is_tables(data, nodes):
        given = {name: settings.get(f"data.{name}") for name in _STORE_SETTINGS}
        for_store = {name: value for name, value in given.items() if value is not None}
        data = prepare(data, nodes, quiet=quiet, **for_tables, **for_store)
    return settings if data is None else settings | {"data.source": _source(data)}


def _check_request(task: str, asked: list[str], top_k: int | None) -> None:
    for name in asked:
        if reason := _NOT_TO_PREDICT[task].get(name):
            raise UserError(f"--{name} does not go with a model of {task}s: {reason}. Remove it.")
    kinds = [name for name in asked if name != "ids" or "pairs" in asked]
    if task == "link" and len(kinds) > 1:
        raise UserError(f"--{kinds[0]} and --{kinds[1]} ask for different tables. Give one.")
    if top_k is not None and not (isinstance(top_k, Integral) and 1 <= top_k <= _MOST_LINKS):
        raise UserError(
            f"--top_k is {top_k}, but must be a whole number from 1 to {_MOST_LINKS:,}."
        )


def _graph_to_label(
    checkpoint: "Checkpoint", data: Any, nodes: Any, options: dict[str, Any], scratch: Path
) -> Graph:
    """A new graph is stored in ``scratch``, so that no copy of it stays behind."""
    trained, encoding = checkpoint.config.data, checkpoint.fitted["encoding"]
    root = options.pop("root", None) or trained.root
    if _is_tables(data, nodes):
        return preparation.encode_tables(encoding, data, nodes, cache=scratch, **options)
    alike = {"directed": checkpoint.fitted["signature"]["directed"]}
    alike |= {"feature_bits": trained.feature_bits, "root": root and Path(root)}
    if data is not None:
        if encoding and "tu" in encoding and not (options or _is_pyg(data)):
            graph = preparation.prepare(_source(data), trained=encoding, **alike)
        else:
            graph = prepare(data, cache=scratch if _is_pyg(data) else None, **alike | options)
        if graph.encoding != encoding and not checkpoint.is_of(graph):
            raise UserError(
                "That graph's features were not made as the training graph's were. A model of "
                "tables takes new tables (--edges and --nodes), and scales them as in training."
            )
        return graph
    if for_tables := sorted(options.keys() & _TABLE_OPTIONS):
        raise UserError(f"--{for_tables[0]} describes new tables. Give --edges too, or remove it.")
    fix = "Give its new place as --source, or tables as --edges and --nodes."
    try:
        graph = prepare(trained.source, cache=trained.cache, **alike)
    except UserError as error:
        raise UserError(f"The training graph cannot be opened. {error} {fix}") from error
    if not checkpoint.is_of(graph):
        raise UserError(f"{trained.source} has changed since this model was trained on it. {fix}")
    return graph


def _is_pyg(data: Any) -> bool:
    package = sys.modules.get("torch_geometric.data")  # whoever has such an object has imported it
    first = data[0] if isinstance(data, list | tuple) and data else data
    return package is not None and isinstance(first, package.data.BaseData | package.Dataset)


def _is_tables(data: Any, nodes: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return nodes is not None or not _TABLE_SUFFIXES.isdisjoint(Path(data).suffixes[-2:])
    return nodes is not None or not (data is None or isinstance(data, Graph) or _is_pyg(data))


def _source(data: Any) -> str:
    return os.fspath(data.path if isinstance(data, Graph) else data)


@contextlib.contextmanager
def _speaking(quiet: bool) -> Iterator[None]:
    level = logging.WARNING if quiet else logging.INFO
    with logging_to_stderr(level if is_first_rank() else logging.ERROR):
        yield
