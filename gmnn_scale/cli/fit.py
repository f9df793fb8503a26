"""The `fit` command."""

from gmnn_scale.cli import PROGRAM
from gmnn_scale.placement import is_first_rank
from gmnn_scale.settings import merge, parse_flags, read_yaml


def run(arguments: list[str]) -> None:
    files, flags = parse_flags(arguments, f"{PROGRAM} fit")
    settings = merge(*map(read_yaml, files), flags)

    from gmnn_scale import interface, jobs

    if settings.get("dry_run"):
        print(jobs.plan(settings))
        return
    result = interface.fit(config=settings)
    if is_first_rank():
        from gmnn_scale.reporting.summary import print_summary

        print_summary(result.summary, result.run_dir)
