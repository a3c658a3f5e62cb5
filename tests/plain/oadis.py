"""OADis's equations, one image at a time, on the weights of a `czsl.models.oadis.Oadis`."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn

from tests.plain.pieces import cos


def grids(model, tokens):
    return F.relu(model.grid_layer(tokens[:, 1:]))


def pair_table(model, pairs, composer):
    w_a, w_o = model.labels.attributes[[a for a, _ in pairs]], model.labels.objects[[o for _, o in pairs]]
    layers = [layer for layer in model.composer.modules() if isinstance(layer, nn.Linear)]
    if composer == "linear":
        return layers[0](torch.cat([w_o, w_a], dim=1))
    c = F.relu(layers[1](w_o)) * F.relu(layers[0](w_a))
    if composer == "gated":
        return layers[2](torch.cat([w_o, c], dim=1))
    return layers[4](F.relu(layers[3](torch.cat([w_o, F.relu(layers[2](c))], dim=1))))


def compare(f, g):
    s = 10 * cos(f, g)
    return s.softmax(dim=0).mean(dim=1) @ f, s.softmax(dim=1).mean(dim=0) @ g, (-s).softmax(dim=1).mean(dim=0) @ g


def loss(model, batch, held_out, composer):
    seen = model.vocabulary.pairs["train"].tolist()
    e_seen, e_held_out = (pair_table(model, pairs, composer) for pairs in (seen, held_out))
    t_a = model.word_layers["attribute"](model.labels.attributes)
    t_o = model.word_layers["object"](model.labels.objects)
    p_a, p_o = model.projections["attribute"], model.projections["object"]

    def k(u, table, y):
        return F.cross_entropy(20 * cos(u[None], table), torch.tensor([y]))

    terms = defaultdict(list)
    images = zip(*(grids(model, view) for view in batch.views), strict=True)
    labels = zip(batch.pairs.tolist(), *batch.partner_pairs.tolist(), strict=True)
    for (f, g_a, g_o), ((a, o), (_, other_o), (other_a, _)) in zip(images, labels, strict=True):
        terms["pair"].append(k(model.projections["pair"](f.mean(dim=0)), e_seen, seen.index([a, o])))
        if model.vocabulary.seen[a].sum() == 1:
            continue
        own, shared, differs = compare(f, g_a)
        u_a, v_a, d_o = p_a(own), p_a(shared), p_o(differs)
        own, shared, differs = compare(f, g_o)
        u_o, v_o, d_a = p_o(own), p_o(shared), p_a(differs)
        terms["attribute"].append(0.25 * (k(u_a, t_a, a) + k(v_a, t_a, a)) / 2)
        terms["object"].append(0.25 * (k(u_o, t_o, o) + k(v_o, t_o, o)) / 2)
        terms["rebuilt"].append(0.1 * k(model.joiner(torch.cat([v_a, v_o])), e_seen, seen.index([a, o])))
        imagined, other = model.joiner(torch.cat([d_a, d_o])), [other_a, other_o]
        if other in seen:
            terms["imagined_seen"].append(0.05 * k(imagined, e_seen, seen.index(other)))
        elif other in held_out:
            terms["imagined_unseen"].append(0.05 * k(imagined, e_held_out, held_out.index(other)))
    return {name: torch.stack(values).mean() for name, values in terms.items()}


def scores(model, tokens, pairs, composer):
    return cos(model.projections["pair"](grids(model, tokens).mean(dim=1)), pair_table(model, pairs, composer))
