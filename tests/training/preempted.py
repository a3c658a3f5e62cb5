"""A model for a job in another interpreter, where nothing can be patched."""

import signal
from pathlib import Path

from czsl.models.compcos import CompCos


class PreemptedOnce(CompCos):
    """In its second epoch, gets the signal that SLURM sends before it takes a job's node away."""

    def refresh(self, training, epochs_done):
        super().refresh(training, epochs_done)
        if epochs_done == 2 and not Path("preempted").exists():
            Path("preempted").touch()
            signal.raise_signal(signal.SIGUSR2)
