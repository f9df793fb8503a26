"""The `predict` command."""

from pathlib import Path

from gmnn_scale.cli import PROGRAM
from gmnn_scale.cli.prepare import add_root_flag, add_table_flags
from gmnn_scale.errors import UserError
from gmnn_scale.settings import Parser

# The others were fixed in training.
_TABLE_FLAGS = (
    "graph_column",
    *("id_column", "label_column", "source_column", "target_column", "weight_column"),
    *("edge_header", "drop_unknown", "missing_values", "unlabelled", "decimal", "date_format"),
)


def run(arguments: list[str]) -> None:
    parser = Parser(
        prog=f"{PROGRAM} predict",
        usage="%(prog)s --run_dir DIR [--edges FILE --nodes FILE] --out FILE",
        description="Label nodes or graphs, or predict links, with a run's model.",
    )
    parser.add_argument("--run_dir", type=Path, required=True, help="The folder that fit wrote.")
    parser.add_argument("--out", type=Path, required=True, help="A new .parquet or .csv file.")
    parser.add_argument("--source", help="A new graph, or the training graph's new place.")
    add_root_flag(parser)
    parser.add_argument("--ids", type=Path, help="A file of the nodes, or graphs. null: all.")
    parser.add_argument(
        "--pairs", nargs="+", metavar="FILE", help="Links: a table of pairs to score."
    )
    parser.add_argument("--top_k", type=int, help="Links: list each node's K best new links.")
    parser.add_argument("--probabilities", type=bool, default=False, help="Add each class's.")
    parser.add_argument("--embeddings", type=bool, default=False, help="Add q's last hidden layer.")
    add_table_flags(parser, only=_TABLE_FLAGS)
    parsed = parser.parse_args(arguments).as_dict()
    given = {name: value for name, value in parsed.items() if value is not None}
    if "edges" in given and "source" in given:
        raise UserError("--source does not go with --edges. Give tables or a source.")
    if "nodes" in given and "edges" not in given:
        raise UserError("--nodes needs --edges too. New nodes are labelled through their edges.")

    from gmnn_scale.interface import predict

    predict(data=given.pop("edges", None) or given.pop("source", None), **given)
    print(f"The predictions are in {given['out']}")
