"""The `compare` command."""

import argparse

from gmnn_scale.baselines.methods import OPTIONAL
from gmnn_scale.cli import PROGRAM
from gmnn_scale.errors import UserError
from gmnn_scale.settings import merge, parse_flags, read_yaml

_DESCRIPTION = """Does GMNN help on this graph? Trains an MLP, label propagation, the supervised q,
q with Correct & Smooth, self-training, and GMNN with and without attributes, on the same split,
features and budget. Prints their scores and a verdict, and writes comparison.json and
comparison.html to --run_dir. The same command resumes. It takes every option of `fit --help`."""


def run(arguments: list[str]) -> None:
    program = f"{PROGRAM} compare"
    parser = argparse.ArgumentParser(
        prog=program,
        usage="%(prog)s [--seeds N] [--add NAME ...] [--config FILE] [--KEY VALUE ...]",
        description=_DESCRIPTION,
        epilog=f"Example: {program} --data.source cora --seeds 5 --run_dir runs/cora",
        allow_abbrev=False,  # or --seed would be taken for --seeds
        exit_on_error=False,
    )
    parser.add_argument(
        "--seeds", type=int, default=5, metavar="N", help="How many, from --seed up (default: 5)."
    )
    parser.add_argument(
        "--add",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help=f"More rows, for small graphs: {', '.join(OPTIONAL)}, or all.",
    )
    try:
        options, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UserError(f"{error}. `compare --help` lists the options.") from error
    files, flags = parse_flags(others, program)
    settings = merge(*map(read_yaml, files), flags)

    from gmnn_scale import comparison, jobs

    if settings.get("dry_run"):
        print(f"Each seed takes five or more runs, none larger than this.\n{jobs.plan(settings)}")
        return
    result = comparison.compare(settings, options.seeds, options.add, show_bar=True)
    if result is not None:
        from gmnn_scale.comparison.folder import PAGE
        from gmnn_scale.reporting.comparison import print_comparison

        print_comparison(result.summary, result.run_dir / PAGE)
