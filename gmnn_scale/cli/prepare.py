"""The `prepare` command."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Literal

from gmnn_scale.cli import PROGRAM
from gmnn_scale.datasets.tables.options import TableOptions
from gmnn_scale.errors import UserError
from gmnn_scale.settings import Parser

_TABLES = {
    "edges": "The edge table: CSV, TSV or Parquet files, a folder of parts, or a quoted glob.",
    "nodes": "The node table, in the same forms.",
    "features": "More features: an .npy matrix, or a sparse table of id, feature and any value.",
}
_COMMON = ("out", "cache", "directed", "feature_bits")


def add_root_flag(parser: Parser) -> None:
    """With fit's spelling too, which is the one that messages use."""
    parser.add_argument(
        "--root", "--data.root", type=Path, help="Folder of downloads; it may be read-only."
    )


def add_table_flags(parser: Parser, only: Collection[str] | None = None) -> None:
    """The tables, and the fields of `TableOptions` or `only` those. A flag not given is None."""
    group = parser.add_argument_group("Tables")
    for name, help_text in _TABLES.items():
        group.add_argument(f"--{name}", nargs="+", metavar="FILE", help=help_text)
    for option in fields(TableOptions):
        if only is None or option.name in only:
            flag = dict(option.metadata)
            if type(option.default) in (int, float):
                flag["help"] += f" null: {option.default}."
            group.add_argument(f"--{option.name}", **flag)


def run(arguments: list[str]) -> None:
    parser = Parser(
        prog=f"{PROGRAM} prepare",
        usage="%(prog)s --edges FILE --nodes FILE --id_column C --label_column C --out DIR\n"
        "       %(prog)s --source SOURCE [--root DIR] [--out DIR]",
        description="Build a graph's store, from your own tables or from a source.",
    )
    parser.add_argument("--source", help="A name or a path, as for fit.")
    add_root_flag(parser)
    parser.add_argument("--out", type=Path, help="Folder for the store. null: the cache folder.")
    parser.add_argument("--cache", "--data.cache", type=Path, help="The cache folder.")
    parser.add_argument("--directed", type=bool, default=False, help="Keep the edges' direction.")
    parser.add_argument(
        "--feature_bits", type=Literal[16, 32], default=32, help="Bits per dense feature."
    )
    add_table_flags(parser)
    parsed = parser.parse_args(arguments).as_dict()
    given = {name: value for name, value in parsed.items() if value is not None}
    if "source" not in given and "edges" not in given:
        raise UserError("Say what to prepare: tables with --edges and --nodes, or a --source.")
    chosen = "source" if "source" in given else "edges"
    for name in given.keys() - _COMMON:
        if (name in ("source", "root")) != (chosen == "source"):
            raise UserError(f"--{name} does not go with --{chosen}. Give tables or a source.")

    from gmnn_scale.preparation import prepare, prepare_tables

    graph = prepare(**given) if chosen == "source" else prepare_tables(**given)
    print(f"The store is in {graph.path}")
