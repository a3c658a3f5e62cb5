"""TOMCAT's five steps, with whole tables and a loop over the pairs."""

import torch
import torch.nn.functional as F


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def adapted_scores(images, t, s, lr, alpha, beta, theta, weight, decay):
    dt, dv = torch.zeros_like(t, requires_grad=True), torch.zeros_like(t, requires_grad=True)
    optimiser = torch.optim.AdamW([dt, dv], lr=lr, eps=1e-3, weight_decay=decay)
    queues, scores = [[] for _ in t], []
    for f in images:
        texts = torch.stack(
            [F.normalize(t[c] + torch.sigmoid(-theta * f @ t[c]) * dt[c], dim=0) for c in range(len(t))]
        )
        first = s * texts @ f
        queue = queues[first.argmax()]
        queue.append((entropy(first).item(), f))
        queue.sort(key=lambda entry: entry[0])
        del queue[3:]
        filled = [c for c, queue in enumerate(queues) if queue]
        k = {c: torch.stack([image for _, image in queues[c]]).mean(dim=0) for c in filled}
        k = {c: F.normalize(k[c] + torch.sigmoid(-theta * f @ k[c]) * dv[c], dim=0) for c in filled}
        final = torch.stack(
            [first[c] + alpha * torch.exp(-beta * (1 - f @ k[c])) if c in k else first[c] for c in range(len(t))]
        )
        scores.append(final.detach())
        both, diagonal = s * torch.stack(list(k.values())) @ texts[filled].T, torch.arange(len(filled))
        optimiser.zero_grad()
        (entropy(final) + weight * (F.cross_entropy(both, diagonal) + F.cross_entropy(both.T, diagonal)) / 2).backward()
        optimiser.step()
    return torch.stack(scores)
