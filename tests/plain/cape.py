"""CAPE's block over a whole set of pairs, head by head, without dropout."""

import math

import torch
import torch.nn.functional as F

from tests.plain.pieces import cos, seen_classes


def table(model, pairs):
    block, w_a, w_o = model.propagator, model.labels.attributes[pairs[:, 0]], model.labels.objects[pairs[:, 1]]
    y = block.input_norm(torch.cat([F.normalize(w_a), F.normalize(w_o)], dim=1))
    heads = zip(*(part.chunk(6, dim=1) for part in (block.query(y), *block.key_and_value(y).chunk(2, 1))), strict=True)
    t = torch.cat([(q @ k.T).softmax(dim=1) / math.sqrt(y.shape[1]) @ v for q, k, v in heads], dim=1)
    y = block.attention_norm(y + block.join(t))
    y = block.final_norm(y + block.mlp[3](block.mlp[0](y).relu()))
    return block.output[1](y).relu()


def scores(model, tokens, pairs):
    return cos(model.embedder(tokens[:, 0]), table(model, pairs))


def loss(model, batch, s):
    seen, targets = seen_classes(model, batch.pairs)
    return F.cross_entropy(s * scores(model, batch.tokens, seen), targets)
