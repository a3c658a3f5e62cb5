"""CANet's equations, one image at a time, on the weights of a `czsl.models.canet.CaNet`."""

import torch
import torch.nn.functional as F

from tests.plain.pieces import cos, joined_words, seen_classes


def cosines(model, x, pairs):
    z_p, z_a, z_o = (model.embedders[path](x) for path in ("pair", "attribute", "object"))
    w_a, w_o, layers = model.labels.attributes, model.labels.objects, model.generator
    c_o, c_a = cos(z_o, w_o), []
    for image in range(len(x)):
        g = model.context(torch.cat([w_o[c_o[image].argmax()], x[image]]))
        h = F.relu(layers.activation[0](layers.hidden(w_a) * layers.hidden_scales(g)))
        c_a.append(cos(z_a[image, None], layers.output(h) * layers.output_scales(g)))
    return cos(z_p, model.composer(joined_words(model, pairs))), torch.cat(c_a), c_o


def loss(model, batch, s):
    seen, targets = seen_classes(model, batch.pairs)
    (c_p, c_a, c_o), (a, o) = cosines(model, batch.tokens[:, 0], seen), batch.pairs.T
    return F.cross_entropy(s * c_p, targets) + (F.cross_entropy(s * c_a, a) + F.cross_entropy(s * c_o, o)) / 2


def scores(model, x, pairs, alpha):
    u_p, u_a, u_o = ((1 + c) / 2 for c in cosines(model, x, pairs))
    return (1 - alpha) * u_p + alpha * u_a[:, pairs[:, 0]] * u_o[:, pairs[:, 1]]
