"""SCEN's equations, one view at a time, on the weights of a `czsl.models.scen.Scen`."""

import torch
import torch.nn.functional as F

from tests.plain.pieces import cos, joined_words, seen_classes


def scores(model, x, pairs):
    y = model.embedder(x)
    z = model.joiner(torch.cat([model.object_head(y), model.attribute_head(y)], dim=1))
    return cos(z, model.labels.composer(joined_words(model, pairs)))


def loss(model, batch, s, m, alpha, gamma):
    (x, x_a, x_o), (a, o) = batch.views[:, :, 0], batch.pairs.T
    h_a, h_o = model.attribute_head, model.object_head

    def unit(head, u):
        return F.normalize(head(model.embedder(u)))

    def d(head, u, v):
        return (unit(head, u) - unit(head, v)).norm(dim=1)

    seen, targets = seen_classes(model, batch.pairs)
    attribute = F.cross_entropy(s * unit(h_a, x) @ model.labels.attributes.T, a)
    obj = F.cross_entropy(s * unit(h_o, x) @ model.labels.objects.T, o)
    contrast = F.relu(d(h_a, x, x_a) - d(h_a, x, x_o) + m) + F.relu(d(h_o, x, x_o) - d(h_o, x, x_a) + m)
    pair = F.cross_entropy(s * scores(model, x, seen), targets)
    return pair + alpha * (0.4 * attribute + 0.6 * obj) + gamma * contrast.mean()
