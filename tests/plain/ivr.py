"""IVR's equations, with a second backward pass, on the weights of a `czsl.models.ivr.Ivr`."""

import torch
import torch.nn.functional as F

from tests.plain.pieces import cos, joined_words, seen_classes


def pair_logits(model, z, pairs, pair_norm):
    e = model.labels.composer(joined_words(model, pairs))
    return cos(z, e) if pair_norm == "cosine" else F.normalize(z) @ (e / (e**2).sum(dim=0).sqrt()).T


def primitive_loss(twins, z, z_same, z_other, y, y_other):
    g, c, twin, ce = twins.disentangler, twins.classifier, twins.twin, F.cross_entropy
    h, h_same = g(z), g(z_same)
    classes = ce(c(h), y) + ce(twin(h_same), y) + ce(c(g(z_other)), y_other)
    difference = (c.weight[y] - twin.weight[y]).abs().detach()
    k = difference < difference.kthvalue(251, dim=1, keepdim=True).values
    masked, masked_twin = ce(c(k * h), y), ce(twin(k * h_same), y)
    first = torch.autograd.grad(masked, [c.weight, c.bias], create_graph=True)
    second = torch.autograd.grad(masked_twin, [twin.weight, twin.bias], create_graph=True)
    gradients = sum(((one - other) ** 2).sum() for one, other in zip(first, second, strict=True)) / 2
    return classes + masked + masked_twin + 10 * gradients


def loss(model, batch, pair_norm):
    z, z_a, z_o = (model.embedder(view[:, 0]) for view in batch.views)
    (a, o), other_o, other_a = batch.pairs.T, batch.partner_pairs[0, :, 1], batch.partner_pairs[1, :, 0]
    total = primitive_loss(model.attribute_twins, z, z_a, z_o, a, other_a)
    total = total + primitive_loss(model.object_twins, z, z_o, z_a, o, other_o)
    for view, pairs in zip((z, z_a, z_o), (batch.pairs, *batch.partner_pairs), strict=True):
        seen, targets = seen_classes(model, pairs)
        total = total + F.cross_entropy(20 * pair_logits(model, view, seen, pair_norm), targets)
    return total


def scores(model, x, pairs, pair_norm):
    z = model.embedder(x)
    p_a, p_o = (t.classifier(t.disentangler(z)).softmax(dim=1) for t in (model.attribute_twins, model.object_twins))
    return pair_logits(model, z, pairs, pair_norm) + p_a[:, pairs[:, 0]] * p_o[:, pairs[:, 1]]
