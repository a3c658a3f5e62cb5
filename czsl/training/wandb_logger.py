"""Weights & Biases. Whatever goes wrong here, training goes on."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from czsl.config.composition import flatten
from czsl.config.schema import RunSettings
from czsl.utils import distributed
from czsl.utils.errors import brief

log = logging.getLogger(__name__)

START_PATIENCE, FINISH_PATIENCE = 30, 300  # seconds
NO_LOGIN = "Not logged in to wandb, or it is set to offline, so it records offline. Upload with `wandb sync %s/wandb`."


class WandbLogger:
    """Sends a run's epochs and results to wandb, from the first process, while `tracking` is entered."""

    def __init__(self) -> None:
        self._run: Any = None

    @contextmanager
    def tracking(self, settings: RunSettings, folder: Path, run_id: str) -> Iterator[None]:
        """The same `run_id` continues a run. An error in the block marks it as failed."""
        failed = True
        try:
            if distributed.is_main():
                self._start(settings, folder, run_id)
            yield
            failed = False
        finally:
            self._finish(failed)

    def _start(self, settings: RunSettings, folder: Path, run_id: str) -> None:
        mode = settings.wandb.mode
        if mode == "disabled":
            return
        with self._guard():
            import wandb

            # Without `prompt=False` it would stop and ask. The key is verified when the run starts.
            if mode == "online" and not wandb.login(prompt=False, verify=False):
                log.warning(NO_LOGIN, folder)
                mode = "offline"
            self._run = wandb.init(
                project=settings.wandb.project,
                entity=settings.wandb.entity,
                group=settings.wandb.group,
                name=f"{settings.name}/{folder.name}",
                id=run_id,
                resume="allow" if mode == "online" else None,
                dir=folder,
                config=settings.to_dict(),
                mode=mode,
                settings=wandb.Settings(
                    init_timeout=START_PATIENCE, finish_timeout=FINISH_PATIENCE, console="off", silent=mode == "offline"
                ),
            )
            self._run.define_metric("*", step_metric="epoch")

    def log_epoch(self, record: Mapping[str, Any]) -> None:
        if self._run is not None:
            with self._guard():
                self._run.log(dict(record))

    def log_results(self, results: Mapping[str, Any]) -> None:
        if self._run is None:
            return
        with self._guard():
            import wandb

            numbers = {key: value for key, value in flatten(results).items() if isinstance(value, int | float)}
            self._run.summary.update({f"final/{key.replace('.', '/')}": value for key, value in numbers.items()})
            for world, metrics in results["test"].items():
                if curve := metrics.get("curve"):
                    points = [list(point) for point in zip(curve["unseen"], curve["seen"], strict=True)]
                    table = wandb.Table(columns=["unseen", "seen"], data=points)
                    self._run.log({f"curve/{world}": wandb.plot.line(table, "unseen", "seen", title=f"Test, {world}")})

    def _finish(self, failed: bool) -> None:
        run, self._run = self._run, None
        if run is not None:
            with self._guard():
                run.finish(exit_code=int(failed))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("wandb failed (%s). Training goes on without it; metrics.jsonl has every epoch.", brief(error))
            run, self._run = self._run, None
            if run is not None:
                with suppress(Exception):
                    run.finish(exit_code=1)
