"""Weights & Biases. Whatever goes wrong here, training goes on."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from czsl.config.composition import flatten
from czsl.config.schema import RunSettings
from czsl.errors import brief

log = logging.getLogger(__name__)

START_PATIENCE, FINISH_PATIENCE = 30, 300  # seconds


class Tracker:
    def __init__(self) -> None:
        self._run: Any = None

    def start(self, settings: RunSettings, folder: Path, run_id: str) -> None:
        """The same `run_id` continues a run."""
        mode = settings.wandb.mode
        if mode == "disabled":
            return
        with self._guard():
            import wandb

            if mode == "online" and not _is_logged_in():
                log.warning("Not logged in to wandb, so it records offline. Upload with `wandb sync %s/wandb`.", folder)
                mode = "offline"
            options = {"init_timeout": START_PATIENCE, "console": "off", "silent": mode == "offline"}
            if "finish_timeout" in wandb.Settings.model_fields:  # older releases wait for the network without end
                options["finish_timeout"] = FINISH_PATIENCE
            self._run = wandb.init(
                project=settings.wandb.project,
                entity=settings.wandb.entity,
                group=settings.wandb.group,
                name=f"{settings.model_name}_{settings.dataset.name}/{folder.name}",
                id=run_id,
                resume="allow" if mode == "online" else None,
                dir=folder,
                config=settings.to_dict(),
                mode=mode,
                settings=wandb.Settings(**options),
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

    def finish(self, failed: bool) -> None:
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


def _is_logged_in() -> bool:
    """Checked here, because wandb would stop and ask."""
    from requests.utils import get_netrc_auth

    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    return get_netrc_auth(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")) is not None
