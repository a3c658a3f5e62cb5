"""DFSP, Troika, PLID and CAMS as their equations read: whole prompts, whole blocks, and loops over labels."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.plain import prompts


def cos(x, y):
    return F.cosine_similarity(x, y, dim=-1)


def project(model, tokens):
    visual = model.backbone.clip.visual
    return visual.ln_post(tokens) @ visual.proj


def mlp(layers, x):
    widen, narrow = (layer for layer in layers if isinstance(layer, nn.Linear))
    hidden = widen(layers[0](x) if isinstance(layers[0], nn.LayerNorm) else x)
    return narrow(hidden * torch.sigmoid(1.702 * hidden))


def attention(q, k, v, heads):
    by_head = zip(*(x.chunk(heads, dim=-1) for x in (q, k, v)), strict=True)
    return torch.cat([(q @ k.mT / q.shape[-1] ** 0.5).softmax(dim=-1) @ v for q, k, v in by_head], dim=-1)


def self_block(block, x):
    normed = block.norm(x)
    x = x + block.attention(normed, normed, normed)[0]  # PyTorch's own forward
    return x + mlp(block.mlp, x)


def cross_block(block, x, y):
    x = x + block.attention(block.query_norm(x), block.key_norm(y), block.key_norm(y))[0]
    return x + mlp(block.mlp, x)


def means(values, pairs, shape):
    """Per attribute, and per object."""
    groups = ([values[pairs[:, column] == name] for name in range(count)] for column, count in enumerate(shape))
    return [torch.stack([rows.sum(dim=0) / max(len(rows), 1) for rows in group]) for group in groups]


def targets(model, batch):
    listed = model.classes.pairs.tolist()
    return torch.tensor([listed.index(pair) for pair in batch.pairs.tolist()]), *batch.pairs.T


def dfsp_logits(model, form, tokens, pairs):
    """S and S0, with `pairs` as the pooled list."""
    clip, shape = model.backbone.clip, model.vocabulary.shape

    def read(states):
        return clip.ln_final(states) @ clip.text_projection

    def bridge(layers, sequence):
        return layers.along(layers.across(sequence).T).T

    states = prompts.pair_states(model.labels, pairs)
    pooled, t, fused = torch.cat(means(states, pairs, shape)), read(states[:, 6]), []
    for x in tokens:
        attended = (
            x if form == "i2t" else cross_block(model.image_cross, x, bridge(model.to_image, pooled.flatten(0, 1)))
        )
        if form == "t2i":
            t_fused = read(self_block(model.text_self, states)[:, 6])
        else:
            y = bridge(model.to_text, x).reshape(pooled.shape)
            g = self_block(model.text_self, cross_block(model.text_cross, pooled, y))[:, 6]
            t_fused = read(model.composer(g[pairs[:, 0]] * g[shape[0] + pairs[:, 1]]))
        v_fused = project(model, self_block(model.image_self, attended)[0])
        fused.append(cos(0.8 * project(model, x[0]) + 0.2 * v_fused, 0.8 * t + 0.2 * t_fused))
    scale = model.backbone.logit_scale
    return scale * torch.stack(fused), scale * cos(project(model, tokens[:, :1]), t)


def dfsp_loss(model, form, batch):
    pairs, (pair, attribute, obj) = model.classes.pairs, targets(model, batch)
    fused, plain = dfsp_logits(model, form, batch.tokens, pairs)
    by_attribute, by_object = means(plain.T, pairs, model.vocabulary.shape)
    primitives = F.cross_entropy(by_attribute.T, attribute) + F.cross_entropy(by_object.T, obj)
    return F.cross_entropy(fused, pair) + 0.1 * F.cross_entropy(plain, pair) + 0.01 * primitives


def _three_tables(model, pairs):
    return prompts.shared_tables(model.labels, pairs, *model.labels.pair_ingredients())


def troika_logits(model, tokens, pairs):
    """Sc, Sa and So."""
    v, traction = project(model, tokens[:, 0]), model.traction
    z, logits = traction.norm(project(model, tokens)), []
    embeddings = v, model.heads["attribute"](v), model.heads["object"](v)
    for embedding, table in zip(embeddings, _three_tables(model, pairs), strict=True):
        q = t = F.normalize(table).expand(len(tokens), -1, -1)
        for layer in traction.layers:
            to_key, to_value = layer.keys_and_values.weight.chunk(2)
            q = q + layer.out[0](attention(layer.query(q), z @ to_key.T, z @ to_value.T, layer.heads))
            q = q + mlp(layer.mlp, q)
        logits.append(model.backbone.logit_scale * cos(embedding[:, None], t + traction.strength * q))
    return logits


def with_primitives(pair, attribute, obj, pairs):
    return pair + attribute.softmax(dim=1)[:, pairs[:, 0]] * obj.softmax(dim=1)[:, pairs[:, 1]]


def cams_logits(model, tokens, pairs):
    """Sg, Sc, Sa and So."""
    layer, u = model.gather, model.queries.expand(len(tokens), -1, -1)
    to_key, to_value = layer.keys_and_values.weight.chunk(2)
    for x in tokens.transpose(0, 1):
        q = layer.query(layer.norm(u))
        z = attention(q, layer.norm(x) @ to_key.T, layer.norm(x) @ to_value.T, layer.heads)
        u = u + layer.out(torch.sigmoid(layer.query_gate(q) * layer.value_gate(z)) * z)
        u = u + mlp(layer.mlp, u)
    embeddings = [project(model, tokens[:, -1, 0])]
    for path in "pair", "attribute", "object":
        embeddings.append(model.norm(self_block(model.blocks[path], u).mean(dim=1)) @ model.projections[path])
    tables = _three_tables(model, pairs)
    return [model.logit_scale * cos(f[:, None], t) for f, t in zip(embeddings, [tables[0], *tables], strict=True)]


def plid_margin(embeddings, samples, true, scale):
    z = samples - samples.mean(dim=1, keepdim=True)
    squares = F.normalize(embeddings)[:, None, None] ** 2 * (z[true][:, None] - z) ** 2  # [B, C, M, E]
    return scale**2 / (2 * (z.shape[1] + 1)) * squares.sum(dim=(2, 3))


def plid_paths(model, tokens, pairs):
    """For the pair, attribute and object: the image embeddings, the tables and the logits. Then S."""
    v, scale = project(model, tokens), model.backbone.logit_scale
    described = model.descriptions(pairs).to(v.dtype)
    mu = cross_block(model.text_cross, prompts.pair_table(model.labels, pairs)[:, None], described)[:, 0]
    u = v[:, 0] + cross_block(model.image_cross, v[:, :1], v[:, 1:])[:, 0]
    images = u, mlp(model.heads["attribute"], u), mlp(model.heads["object"], u)
    tables = mu, *means(mu, pairs, model.vocabulary.shape)
    logits = [scale * cos(e[:, None], table) for e, table in zip(images, tables, strict=True)]
    return images, tables, logits, 0.9 * logits[0] + 0.1 * (logits[1][:, pairs[:, 0]] + logits[2][:, pairs[:, 1]])


def plid_loss(model, batch, weight, smoothing, grouped):
    pairs, shape, scale = model.classes.pairs, model.vocabulary.shape, model.backbone.logit_scale
    (images, tables, logits, scores), true = plid_paths(model, batch.tokens, pairs), targets(model, batch)
    described = model.descriptions(pairs).double()
    sentences = described, *means(described, pairs, shape)
    samples = [F.normalize(mu[:, None] + f, dim=-1) for mu, f in zip(tables, sentences, strict=True)]
    h = [plid_margin(*path, scale) for path in zip(images, samples, true, strict=True)]
    if grouped:
        h[0] = plid_margin(images[0], means(samples[0], pairs, shape)[1], true[2], scale)[:, pairs[:, 1]]
    wanted = torch.zeros_like(scores)
    for row, y in zip(wanted, true[0].tolist(), strict=True):
        others = [c for c in range(len(pairs)) if c != y and pairs[c, 0] == pairs[y, 0]]
        row[others], row[y] = smoothing / max(len(others), 1), 1 - smoothing if others else 1
    primitives = sum(F.cross_entropy(logits[path] + h[path], true[path]) for path in (1, 2))
    return F.cross_entropy(scores + h[0], wanted) + weight * primitives
