"""The earth mover's similarity between two images' attention on each other (Eq. 7 to 12). Shapes: n patches."""

from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from czsl.runtime import cores_per_process

Solver = Literal["exact", "sinkhorn"]

MASS_FLOOR = 1e-5
SINKHORN_BLUR = 0.02  # as a share of a problem's range of costs
SINKHORN_STEPS = 100


def emd_similarity(forward: Tensor, backward: Tensor, solver: Solver) -> Tensor:
    """[...] from [..., 1 + n, 1 + n]: image 1's attention on image 2, and the swap."""
    forward, backward = (maps.to(torch.promote_types(maps.dtype, torch.float32)) for maps in (forward, backward))
    similarity = (forward[..., 1:, 1:] + backward[..., 1:, 1:].mT) / 2
    with torch.no_grad(), torch.autocast(similarity.device.type, enabled=False):
        supplies, demands = (_masses(attention[..., 0, 1:]).flatten(0, -2) for attention in (backward, forward))
        solve = exact_flows if solver == "exact" else sinkhorn_flows
        flows = solve(1 - similarity.flatten(0, -3), supplies, demands)
    return (flows.view_as(similarity) * similarity).sum(dim=(-2, -1))  # Eq. 11


def _masses(attention: Tensor) -> Tensor:
    # The clamp is for a class token that attends to itself alone.
    masses = attention / attention.sum(dim=-1, keepdim=True).clamp(min=1e-30) + MASS_FLOOR
    return masses * (masses.shape[-1] / masses.sum(dim=-1, keepdim=True))


def exact_flows(costs: Tensor, supplies: Tensor, demands: Tensor) -> Tensor:
    """POT's network simplex on [N, n, n] problems, on threads, with one transfer from the device and one back."""
    import ot

    problems = torch.cat([supplies[:, None], demands[:, None], costs], dim=1).cpu().double().numpy()
    if not np.isfinite(problems).all():  # the trainer reports the loss that this makes
        return torch.full_like(costs, torch.nan)
    problems[:, 1] *= problems[:, 0].sum(axis=1, keepdims=True) / problems[:, 1].sum(axis=1, keepdims=True)
    # POT finds no flow for costs far below zero, as many heads on few patches give. A shift keeps the optimum.
    problems[:, 2:] -= problems[:, 2:].min(axis=(1, 2), keepdims=True)
    flows = np.empty(costs.shape)

    def solve(indices: np.ndarray) -> None:
        for index in indices:
            problem = problems[index]
            flows[index] = ot.emd(problem[0], problem[1], problem[2:], center_dual=False, check_marginals=False)

    threads = torch.get_num_threads() if costs.is_cpu else cores_per_process()  # torchrun limits torch to one
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(solve, np.array_split(np.arange(len(problems)), threads)))
    return torch.from_numpy(flows).to(costs)


def sinkhorn_flows(costs: Tensor, supplies: Tensor, demands: Tensor) -> Tensor:
    """An approximation that stays on the device. docs/performance.md gives its error."""
    # Shifting a row or a column leaves the optimum as it is, and puts a 1 in each of the kernel's.
    costs = costs - costs.amin(dim=2, keepdim=True)
    costs = costs - costs.amin(dim=1, keepdim=True)
    kernel = torch.exp(-costs / (SINKHORN_BLUR * costs.amax(dim=(1, 2), keepdim=True)).clamp(min=1e-30))
    supplies, demands = supplies[:, :, None], demands[:, :, None]
    column_scales = torch.ones_like(demands)
    for _ in range(SINKHORN_STEPS):
        row_scales = supplies / (kernel @ column_scales)
        column_scales = demands / (kernel.mT @ row_scales)
    return row_scales * kernel * column_scales.mT
