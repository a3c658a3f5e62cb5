"""ADE's Algorithms 1 and 2 as printed, on the weights of a `czsl.models.ade.Ade`."""

import math

import ot
import torch
import torch.nn.functional as F


def block(weights, queries, keys):
    """A whole transformer block. Returns the class token's output and the attention summed over heads."""

    def heads(projection, tokens):
        return projection(weights.norm(tokens)).unflatten(-1, (weights.heads, -1)).transpose(1, 2)

    q, k, v = heads(weights.query, queries), heads(weights.key, keys), heads(weights.value, keys)
    attention = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(dim=-1)  # Eq. 3
    tokens = queries + weights.output((attention @ v).transpose(1, 2).flatten(2))
    tokens = weights.final_norm(tokens + weights.mlp(tokens))
    return tokens[:, 0], attention.sum(dim=1)


def pooled(attention):
    """The class token's row [B, n] and the patch-to-patch part [B, n, n]."""
    class_row, patches = attention[:, 0, 1:], attention[:, 1:, 1:]
    if attention.shape[1] <= 100:
        return class_row, patches
    side = math.isqrt(patches.shape[1])

    def pool_last(values):
        return F.avg_pool2d(values.unflatten(-1, (side, side)), 2, ceil_mode=True).flatten(-2)

    return pool_last(class_row), pool_last(pool_last(patches).mT).mT


def emd(forward, backward):
    """Eq. 7 to 12, one problem at a time."""
    (demands, x), (supplies, y) = pooled(forward), pooled(backward)
    similarity = (x + y.mT) / 2

    def masses(row):
        row = row.detach().cpu().double()
        row = row / row.sum() + 1e-5
        return (row * len(row) / row.sum()).numpy()

    scores = []
    for m, supply, demand in zip(similarity, supplies, demands, strict=True):
        flow = ot.emd(masses(supply), masses(demand), (1 - m).detach().cpu().double().numpy())
        scores.append((torch.from_numpy(flow).to(m) * m).sum())
    return torch.stack(scores).mean()


def label_tables(labels, pairs):
    composed = labels.composer(torch.cat([labels.attributes[pairs[:, 0]], labels.objects[pairs[:, 1]]], dim=1))
    return {"pair": composed, "attribute": labels.attributes, "object": labels.objects}


def cosines(model, path, output, table):
    return F.normalize(model.embedders[path](output), dim=1) @ F.normalize(table, dim=1).T


def attend(model, path, queries, keys):
    return block(model.blocks[path], queries, keys) if path in model.blocks else (queries[:, 0], None)


def training_loss(model, z, z_a, z_o, pairs):
    tables = label_tables(model.labels, model.classes.pairs)
    y = (pairs[:, None] == model.classes.pairs).all(dim=-1).long().argmax(dim=1)

    def both_ways(path, partner):
        if model.crosses:
            return attend(model, path, z, partner), attend(model, path, partner, z)
        return attend(model, path, z, z), attend(model, path, partner, partner)

    def entropy(path, output, target):  # Eq. 4 and 5
        return F.cross_entropy(model.scale * cosines(model, path, output, tables[path]), target)

    def alike(one, other):
        if model.regulariser == "emd":
            return emd(one[1], other[1])
        if model.regulariser == "cosine":
            return F.cosine_similarity(one[0], other[0]).mean()
        return -torch.linalg.vector_norm(one[0] - other[0], dim=1).mean()

    aa, oo = both_ways("attribute", z_a), both_ways("object", z_o)
    loss = entropy("pair", attend(model, "pair", z, z)[0], y)  # Eq. 6
    loss = loss + sum(entropy("attribute", output, pairs[:, 0]) for output, _ in aa)
    loss = loss + sum(entropy("object", output, pairs[:, 1]) for output, _ in oo)
    if model.regulariser == "none":
        return loss
    ao, oa = both_ways("attribute", z_o), both_ways("object", z_a)
    return loss + model.regulariser_weight * (alike(*ao) + alike(*oa) - alike(*aa) - alike(*oo))  # Eq. 13 and 14


def scores(model, z, pairs, beta):
    """Eq. 15 for the candidates `pairs`, [B, P]."""
    tables = label_tables(model.labels, pairs)
    p = {path: cosines(model, path, attend(model, path, z, z)[0], table) for path, table in tables.items()}
    if model.fusion == "probability":
        p = {path: (model.scale * values).softmax(dim=1) for path, values in p.items()}
    return p["pair"] + beta * p["attribute"][:, pairs[:, 0]] * p["object"][:, pairs[:, 1]]
