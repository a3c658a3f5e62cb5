"""The earth mover's similarity between two images' attention on each other (Eq. 7 to 12). Shapes: n patches."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from czsl.models.parts import full_precision
from czsl.utils.device import cores_per_process

Solver = Literal["exact", "sinkhorn"]

MASS_FLOOR = 1e-5
MOST_THREADS = 8  # a fifth of each call to POT holds Python's lock, so more would only queue for it
PROBLEMS_PER_THREAD = 8
SINKHORN_BLUR = 0.02  # as a share of a problem's range of costs
SINKHORN_STEPS = 100


class Transport:
    """The optimal transport between two images' patches.

    The exact solver starts at once, on threads, so other work can be done before `flows` or `similarity` is asked for.

    Args:
        forward: [..., 1 + n, 1 + n], the first image's attention on the second, with the class token first.
        backward: the same for the second image on the first.
        solver: `exact` or `sinkhorn`.
    """

    def __init__(self, forward: Tensor, backward: Tensor, solver: Solver) -> None:
        forward, backward = map(full_precision, (forward, backward))
        self._similarities = (forward[..., 1:, 1:] + backward[..., 1:, 1:].mT) / 2
        with torch.no_grad(), torch.autocast(forward.device.type, enabled=False):
            supplies, demands = (_masses(attention[..., 0, 1:]).flatten(0, -2) for attention in (backward, forward))
            problems = 1 - self._similarities.flatten(0, -3), supplies, demands
            self._flows = start_exact_flows(*problems) if solver == "exact" else sinkhorn_flows(*problems)

    @torch.compiler.disable
    def flows(self) -> Tensor:
        """[..., n, n], without a gradient."""
        if not isinstance(self._flows, Tensor):
            self._flows = self._flows()
        return self._flows.view_as(self._similarities)

    def similarity(self) -> Tensor:
        """Eq. 11, [...]."""
        return (self.flows() * self._similarities).sum(dim=(-2, -1))


def _masses(attention: Tensor) -> Tensor:
    # The clamp is for a class token that attends to itself alone.
    masses = attention / attention.sum(dim=-1, keepdim=True).clamp(min=1e-30) + MASS_FLOOR
    return masses * (masses.shape[-1] / masses.sum(dim=-1, keepdim=True))


@torch.compiler.disable
def start_exact_flows(costs: Tensor, supplies: Tensor, demands: Tensor) -> Callable[[], Tensor]:
    """POT's network simplex on [N, n, n] problems. Only the function that it returns waits, for the flows."""
    import ot

    sent = torch.cat([supplies[:, None], demands[:, None], costs], dim=1).to("cpu", non_blocking=True).numpy()
    arrival = torch.cuda.Event(blocking=True) if costs.is_cuda else None
    if arrival is not None:
        arrival.record(torch.cuda.current_stream(costs.device))
    flows = torch.empty(costs.shape, dtype=costs.dtype, pin_memory=costs.is_cuda)

    def solve(part: np.ndarray, solutions: np.ndarray) -> None:
        if arrival is not None:
            arrival.synchronize()
        problems = part.astype(np.float64)
        if not np.isfinite(problems).all():  # the trainer reports the loss that this makes
            solutions[:] = np.nan
            return
        problems[:, 1] *= problems[:, 0].sum(axis=1, keepdims=True) / problems[:, 1].sum(axis=1, keepdims=True)
        # POT finds no flow for costs far below zero, as many heads on few patches give. A shift keeps the optimum.
        problems[:, 2:] -= problems[:, 2:].min(axis=(1, 2), keepdims=True)
        for problem, solution in zip(problems, solutions, strict=True):
            solution[:] = ot.emd(problem[0], problem[1], problem[2:], center_dual=False, check_marginals=False)

    cores = torch.get_num_threads() if costs.is_cpu else cores_per_process()  # torchrun limits torch to one
    threads = min(cores, MOST_THREADS, -(-len(sent) // PROBLEMS_PER_THREAD))
    pool = ThreadPoolExecutor(threads, "czsl-emd")
    solved = pool.map(solve, np.array_split(sent, threads), np.array_split(flows.numpy(), threads))
    pool.shutdown(wait=False)

    def result() -> Tensor:
        list(solved)
        return flows.to(costs.device, non_blocking=True)

    return result


def sinkhorn_flows(costs: Tensor, supplies: Tensor, demands: Tensor) -> Tensor:
    """Approximate flows [N, n, n] for `costs` [N, n, n] and masses [N, n], without leaving the device."""
    # Shifting a row or a column leaves the optimum as it is, and puts a 1 in each of the kernel's.
    costs = costs - costs.amin(dim=2, keepdim=True)
    costs = costs - costs.amin(dim=1, keepdim=True)
    kernel = torch.exp(-costs / (SINKHORN_BLUR * costs.amax(dim=(1, 2), keepdim=True)).clamp(min=1e-30))
    supplies = supplies[:, :, None]
    demands = demands[:, :, None]
    column_scales = torch.ones_like(demands)
    for _ in range(SINKHORN_STEPS):
        row_scales = supplies / (kernel @ column_scales)
        column_scales = demands / (kernel.mT @ row_scales)
    return row_scales * kernel * column_scales.mT
