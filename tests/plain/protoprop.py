"""ProtoProp with two dense graph layers, every class's pooled features, and HSIC on the batch listed twice."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F


def table(model, pairs):
    shape = model.vocabulary.shape
    prototypes = torch.cat([model.attribute_head.prototypes, model.object_head.prototypes])
    links = torch.eye(sum(shape) + len(pairs), dtype=prototypes.dtype)
    for p, (a, o) in enumerate(pairs.tolist(), start=sum(shape)):
        links[p, a] = links[a, p] = links[p, shape[0] + o] = links[shape[0] + o, p] = 1
    links = links / torch.outer(links.sum(dim=1), links.sum(dim=1)).sqrt()
    nodes = torch.cat([prototypes, prototypes.new_zeros(len(pairs), prototypes.shape[1])])
    return model.second(links @ model.first(links @ nodes))[sum(shape) :]


def hsic(first, second):
    def kernel(rows):
        twice = [*rows.detach().numpy()] * 2
        distances = [((u - v) ** 2).sum() for u, v in itertools.combinations(twice, 2)]
        m = max(np.median(distances) or np.mean(distances), 0.01)
        centring = torch.eye(len(rows), dtype=rows.dtype) - 1 / len(rows)
        return centring @ torch.exp(-((rows[:, None] - rows) ** 2).sum(dim=2) / (2 * m**2)) @ centring

    k_1, k_2 = kernel(first), kernel(second)
    return (k_1 * k_2).sum() / (k_1.norm() * k_2.norm())


def head_loss(head, grid, y, others, separates):
    f, images = head.local(grid), torch.arange(len(y))
    u = torch.stack([((f @ p).softmax(dim=1)[:, :, None] * f).sum(dim=1) for p in head.prototypes], dim=1)
    logits = (u * head.prototypes).sum(dim=2)
    loss = F.cross_entropy(logits, y) + 10 * hsic(u[images, y], F.one_hot(others).to(u.dtype))
    loss = loss + 0.01 * (logits.max() - logits[images, y].clamp(min=0)).mean()
    if separates:
        rivals = torch.stack([row[torch.arange(len(row)) != own].max() for row, own in zip(logits, y, strict=True)])
        loss = loss + 0.01 * rivals.clamp(min=0).mean()
    return loss


def loss(model, batch, pairs):
    (a, o), grid = batch.pairs.T, batch.tokens[:, 1:]
    targets = torch.tensor([pairs.tolist().index(pair) for pair in batch.pairs.tolist()])
    heads = head_loss(model.attribute_head, grid, a, o, False) + head_loss(model.object_head, grid, o, a, True)
    return F.cross_entropy(model.embedder(batch.tokens[:, 0]) @ table(model, pairs).T, targets) + heads / 2
