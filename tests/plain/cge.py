"""CGE and Co-CGE with a dense adjacency matrix over all nodes: attributes, objects, then the pairs of the graph."""

import torch
import torch.nn.functional as F

from tests.plain.pieces import cos, seen_classes


def adjacency(shape, pairs, r):
    """Rows sum to 1. `r` weighs a pair's links in its primitives' rows only."""
    matrix = torch.eye(sum(shape) + len(pairs), dtype=r.dtype)
    for index, (a, o) in enumerate(pairs.tolist()):
        o, p = shape[0] + o, sum(shape) + index
        matrix[a, o] = matrix[a, p] = matrix[o, a] = matrix[o, p] = r[index]
        matrix[p, a] = matrix[p, o] = 1
    return matrix / matrix.sum(dim=1, keepdim=True)


def outputs(model, pairs, r=None, masks=(1, 1)):
    """e_a, e_o and e_p for a graph of `pairs`. `masks` stand for the two dropouts."""
    w_a, w_o, shape = model.labels.attributes, model.labels.objects, model.vocabulary.shape
    average = adjacency(shape, pairs, (torch.ones(len(pairs)) if r is None else torch.as_tensor(r)).to(w_a.dtype))
    h = torch.cat([w_a, w_o, (w_a[pairs[:, 0]] + w_o[pairs[:, 1]]) / 2])
    h = model.graph.first(average @ (masks[0] * h)).relu()
    return F.normalize(model.graph.second(average @ (masks[1] * h))).split([*shape, len(pairs)])


def seen_table(model, graph_pairs):
    return outputs(model, graph_pairs)[2][model.vocabulary.seen[tuple(graph_pairs.T)]]


def cge_loss(model, batch, graph_pairs):
    logits = model.embedder(batch.tokens[:, 0]) @ seen_table(model, graph_pairs).T
    return F.cross_entropy(logits, seen_classes(model, batch.pairs)[1])


def closed_co_cge_loss(model, batch, graph_pairs, s):
    logits = s * cos(model.embedder(batch.tokens[:, 0]), seen_table(model, graph_pairs))
    return F.cross_entropy(logits, seen_classes(model, batch.pairs)[1])


def open_co_cge_loss(model, batch, r, m, s):
    e_p = outputs(model, model.vocabulary.candidates("open"), r)[2]
    logits = s * (cos(model.embedder(batch.tokens[:, 0]), e_p) - torch.as_tensor(m))
    return F.cross_entropy(logits, batch.pairs[:, 0] * len(model.vocabulary.objects) + batch.pairs[:, 1])
