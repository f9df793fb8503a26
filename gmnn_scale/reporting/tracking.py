"""One W&B run for a run folder, however often its training is restarted.

``metrics.jsonl`` is the truth, and W&B's history has a row for each of its lines. At each start,
W&B gets the lines that it lacks. Online, the server says how many it has. An offline run cannot be
resumed, so it is written anew and replaces the earlier one.
"""

import contextlib
import logging
import os
import secrets
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from gmnn_scale.applicable import applicable
from gmnn_scale.config import Config, WandbConfig
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.process import collector_paused
from gmnn_scale.reporting.history import Record, read_records
from gmnn_scale.reporting.run_folder import CHECKPOINT, written_atomically
from gmnn_scale.reporting.wandb_rows import AXES, epoch_row, final_row
from gmnn_scale.settings import flatten

if TYPE_CHECKING:
    from pytorch_lightning.loggers import WandbLogger

    from gmnn_scale.graph.store import Graph

log = logging.getLogger(__name__)

# Seconds. By default W&B waits for ever at the end, and a preempted job has about half a minute.
_TIMEOUTS = {"init_timeout": 45, "finish_timeout": 15}
_UPLOAD_TIMEOUT = 600
# W&B's survey of the machine may ask a cloud's metadata server.
_NO_SURVEY = dict.fromkeys(("x_disable_stats", "x_disable_meta", "x_disable_machine_info"), True)


def check_wandb(config: WandbConfig) -> None:
    """Refuse at once what W&B would refuse when training starts."""
    if config.mode != "disabled":
        check_project(config.project)
    if config.mode == "online":
        require_key("Or use --wandb.mode offline, and `wandb sync` the run later.")


def check_project(name: str) -> None:
    if not 0 < len(name) <= 128 or set(name) & set("/\\#?%:"):
        raise UserError(
            f"wandb.project is {name!r}, but W&B takes 1 to 128 characters, and none of "
            "/ \\ # ? % :. Change --wandb.project; the owner goes in --wandb.entity."
        )


def require_key(alternative: str = "") -> None:
    """Looks where W&B itself would, with no prompt and no request."""
    import wandb
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib import wbauth

    fix = f"Run `wandb login`, or set WANDB_API_KEY. {alternative}".strip()
    try:
        host = wandb_setup.singleton().settings.base_url
        key = wbauth.authenticate_session(host=host, source="", prompt=False, update_session=False)
    except (wandb.Error, ValueError) as error:
        raise UserError(f"W&B cannot log in: {error} {fix}") from error
    if key is None:
        raise UserError(f"There is no W&B API key for {host}, and sending needs one. {fix}")


class Tracker:
    """A context manager around training, for rank 0. If W&B fails, it warns and does no more."""

    def __init__(self, config: Config, run_dir: Path) -> None:
        self._config, self._run_dir = config, run_dir.absolute()
        self._logger: WandbLogger | None = None
        self._rows = self._rows_held = 0
        self._environment = contextlib.ExitStack()

    def __enter__(self) -> Self:
        mode = self._config.wandb.mode
        if mode == "online":
            with self._surviving("the run is logged offline instead"):
                self._open(offline=False)
        if mode != "disabled" and not self._logger:
            with self._surviving():
                self._open(offline=True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if self._logger and isinstance(error, Stopped):
            with self._surviving():
                self._logger.experiment.mark_preempting()  # a sweep then queues the trial again
        with self._environment:
            self._close(exit_code=int(kind is not None))

    def epoch_ended(self, record: Record) -> None:
        if self._logger:
            with self._surviving():
                self._append(epoch_row(record))

    def finished(self, summary: dict[str, Any], graph: "Graph") -> None:
        """Closes the run too, so that it is complete before the folder counts as finished."""
        if not self._logger:
            return
        from gmnn_scale.reporting.scorecard import read_scorecard

        run = self._logger.experiment
        # Tables wait here for their upload, and not in a home folder that may be read-only.
        staging = os.environ.get("WANDB_DATA_DIR", str(self._run_dir / "wandb"))
        with self._surviving(), _variable("WANDB_DATA_DIR", staging):
            scorecard = read_scorecard(self._run_dir, graph, self._config)
            self._append(final_row(self._run_dir, summary, scorecard))
            if self._config.wandb.log_model:
                self._log_model(run)
            if run.offline:
                folder = shlex.quote(run.settings.sync_dir)
                log.info("To send the run to W&B: wandb sync %s", folder)
        self._close(exit_code=0)

    def _open(self, offline: bool) -> None:
        settings, folder = self._config.wandb, self._run_dir / "wandb"
        self._rows = 0
        if offline:
            self._environment.enter_context(_variable("WANDB_ERROR_REPORTING", "false"))
        with collector_paused():
            import wandb
            from pytorch_lightning.loggers import WandbLogger

        if offline and settings.mode == "online" and wandb.run is None:
            wandb.teardown()  # its helper process holds on to the id of the run that failed
        place: dict[str, Any] = {"project": settings.project, "entity": settings.entity}
        place["id"] = _run_id(folder)
        # Left to itself, Lightning's logger would take over any run that the caller has open.
        run = wandb.init(
            **({} if _sweep_run_id() else place),  # an agent has its own
            name=settings.name or self._run_dir.name,
            group=settings.group,
            config=flatten(applicable(self._config)),
            dir=self._run_dir,
            mode="offline" if offline else "online",
            resume=None if offline else "allow",
            reinit="create_new",
            settings={"console": "off", "silent": True, "use_dot_wandb": False, **_TIMEOUTS}
            | (_NO_SURVEY if offline else {}),
        )
        self._logger = WandbLogger(experiment=run)
        for names, axis in AXES.items():
            run.define_metric(names, step_metric=axis)
        for record in read_records(self._run_dir):
            self._append(epoch_row(record))
        for earlier in folder.glob(f"offline-run-*-{run.id}*"):
            if not earlier.samefile(run.settings.sync_dir):
                shutil.rmtree(earlier, ignore_errors=True)
        if not offline:
            log.info("W&B: %s", run.url)

    def _append(self, row: Record) -> None:
        """After a kill, the server may have epochs that are now trained a second time."""
        assert self._logger
        if not self._rows:
            # A resumed run tells its length only once it has been offered a row. It drops this one.
            self._logger.experiment.log(row, step=0, commit=True)
            self._rows_held = self._logger.experiment.step
        elif self._rows >= self._rows_held:
            self._logger.log_metrics(row)
        self._rows += 1

    def _log_model(self, run: Any) -> None:
        import wandb

        model = wandb.Artifact(f"model-{run.id}", type="model")
        model.add_file(str(self._run_dir / CHECKPOINT), skip_cache=True, policy="immutable")
        run.log_artifact(model)
        if not run.offline:
            model.wait(_UPLOAD_TIMEOUT)

    def _close(self, exit_code: int) -> None:
        logger, self._logger = self._logger, None
        if logger:
            with self._surviving():
                logger.experiment.finish(exit_code)

    @contextlib.contextmanager
    def _surviving(self, sequel: str = "the run goes on without it") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B failed, and %s: %r", sequel, error)
            logger, self._logger = self._logger, None
            if logger:
                with contextlib.suppress(Exception):
                    logger.experiment.finish(1)


def _sweep_run_id() -> str | None:
    return os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")


def _run_id(folder: Path) -> str:
    path = folder / "run-id"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        with written_atomically(path) as scratch:
            scratch.write_text(_sweep_run_id() or secrets.token_hex(6))
    return path.read_text()


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """Set in the environment while the block lasts."""
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before
