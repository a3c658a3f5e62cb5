"""SymNet's equations, one pass at a time, on the weights of a `czsl.models.symnet.SymNet`."""

import torch
import torch.nn.functional as F


def transformations(model):
    """add(z, k) and rem(z, k), for embeddings [B, W] and attributes [B]."""

    def plain(network):
        def transform(z, k):
            w = model.labels.attributes[k]
            return network.output(F.relu(network.hidden(torch.cat([z * (1 + network.gate(w).sigmoid()), w], dim=1))))

        return transform

    return plain(model.adding), plain(model.removing)


def relative_distances(model, z):
    add, rem = transformations(model)
    attributes = [torch.full((len(z),), k) for k in range(len(model.vocabulary.attributes))]
    return torch.stack([(rem(z, k) - z).norm(dim=1) - (add(z, k) - z).norm(dim=1) for k in attributes], dim=1)


def loss(model, x, a, o, b, object_weight):
    z, (add, rem) = model.embedder(x), transformations(model)
    c_a, c_o, ce = model.attribute_classifier, model.object_classifier, F.cross_entropy

    def q(u, v):
        return ((u - v) ** 2).mean()

    def tri(u, v):
        return ((z - u).norm(dim=1) - (z - v).norm(dim=1) + 1).clamp(min=0).mean()

    still_there = c_a(rem(z, a)).softmax(dim=1)[range(len(a)), a]
    attribute = ce(c_a(z), a) + ce(relative_distances(model, z), a) - (1 - still_there).clamp(min=1e-8).log().mean()
    obj = ce(c_o(z), o) + ce(c_o(rem(z, a)), o) + ce(c_o(add(z, b)), o)
    symmetry = q(add(z, a), z) + q(rem(z, b), z)
    closure = q(rem(add(z, a), a), rem(z, a)) + q(add(rem(z, b), b), add(z, b))
    inverse = q(add(rem(z, a), a), z) + q(rem(add(z, b), b), z)
    order = q(rem(add(z, a), b), add(rem(z, b), a))
    triplet = tri(add(z, a), rem(z, a)) + tri(rem(z, b), add(z, b))
    return attribute + object_weight * obj + 0.01 * symmetry + 0.03 * (closure + inverse + order) + 0.5 * triplet


def scores(model, x, pairs):
    z = model.embedder(x)
    attributes, objects = relative_distances(model, z).softmax(dim=1), model.object_classifier(z).softmax(dim=1)
    return attributes[:, pairs[:, 0]] * objects[:, pairs[:, 1]]
