"""RAPR's equations one image at a time, on the weights and databases of a `czsl.models.rapr.Rapr`."""

import torch
import torch.nn.functional as F

from tests.plain import prompts

PRIMITIVES = ("attribute", "object")


def cos(vector, table):
    return F.cosine_similarity(vector[None], table)


def adapted(model, options, path, tokens):
    """`tokens` [T, D] are those of one image, or [B, T, D]."""
    adapter, visual, states = model.adapters[path], model.backbone.clip.visual, tokens
    if options["adapter"] == "block":
        normed = adapter.attention_norm(states)
        states = states + adapter.attention(normed, normed, normed)[0]
    norm, up, _, _, down = adapter.mlp
    hidden = up(norm(states))
    states = states + down(hidden * torch.sigmoid(1.702 * hidden))
    r = options["pair_plain_share" if path == "pair" else "primitive_plain_share"]
    return (
        r * visual.ln_post(tokens[..., 0, :]) @ visual.proj + (1 - r) * visual.ln_post(states[..., 0, :]) @ visual.proj
    )


def nearest(database, query, count, allowed):
    """Eq. 1: the cosines and entries of the nearest."""
    similarities = cos(query, database.embeddings)
    entries = sorted(allowed, key=lambda entry: -similarities[entry].item())[:count]
    return similarities[entries], entries


def allowed_entries(database, exclude, row):
    return [entry for entry in range(len(database.rows)) if exclude == "none" or database.rows[entry] != row]


def augmented(options, database, query, allowed):
    if not options["retrieval"]:
        return query
    similarities, entries = nearest(database, query, options["neighbours"], allowed)
    similarities = similarities if options["neighbour_gradient"] else similarities.detach()
    aggregated = (options["neighbour_scale"] * similarities).softmax(dim=0) @ database.embeddings[entries]  # Eq. 2
    return options["retrieved_share"] * aggregated + (1 - options["retrieved_share"]) * query  # Eq. 3


def training_loss(model, options, batch):
    scale, w = model.backbone.logit_scale, options["primitive_weight"]
    classes = model.classes.pairs
    pair_table, tables = prompts.pair_table(model.labels, classes), prompts.primitive_tables(model.labels)
    total, pulled, pushed = 0, ([], []), ([], [])
    for tokens, pair, row in zip(batch.tokens, batch.pairs.tolist(), batch.rows.tolist(), strict=True):
        logits = scale * cos(adapted(model, options, "pair", tokens), pair_table)
        total = total - (1 - w) * logits.log_softmax(dim=0)[classes.tolist().index(pair)]  # Eq. 6 to 8
        for own, path in enumerate(PRIMITIVES):
            database = getattr(model.retrieval, path)
            allowed = allowed_entries(database, options["exclude"], row)
            before = adapted(model, options, path, tokens)
            after = augmented(options, database, before, allowed)
            total = total - w * (scale * cos(after, tables[own])).log_softmax(dim=0)[pair[own]]

            leak = cos(after, tables[1 - own])  # Eq. 4
            forms = {"cosine": leak, "positive_cosine": leak.clamp(min=0), "probability": (scale * leak).softmax(dim=0)}
            forms["object_probability"] = forms["probability"] * (2 if path == "object" else 0)
            leak = forms[options["debias_loss"]]
            total = total + options["debias_weight"] * leak[pair[1 - own]]

            query = after if options["retrieval_loss"] == "balanced" else before
            found = nearest(database, query, options["retrieval_loss_neighbours"], allowed)
            if options["retrieval_loss"] == "balanced_retrieved":
                found = cos(after, database.embeddings[found[1]]), found[1]
            for similarity, entry in zip(*found, strict=True):
                (pulled if database.pairs[entry, own] == pair[own] else pushed)[own].append(torch.sigmoid(similarity))

    total = total / len(batch.pairs)
    for matches, others in zip(map(torch.stack, pulled), map(torch.stack, pushed), strict=True):
        if options["retrieval_loss"] == "sigmoid":  # Eq. 5
            retrieval = ((1 - matches).sum() + others.sum()) / len(batch.pairs)
        elif options["retrieval_loss"] == "sigmoid_mean":
            retrieval = torch.cat([1 - matches, others]).mean()
        else:
            retrieval = -matches.log().mean() - (1 - others).log().mean()
        total = total + options["retrieval_loss_weight"] * retrieval
    return total


def scores(model, options, tokens, pairs):
    """Eq. 9 for one image and the candidates `pairs`."""
    scale, w = model.backbone.logit_scale, options["primitive_weight"]
    total = (1 - w) * scale * cos(adapted(model, options, "pair", tokens), prompts.pair_table(model.labels, pairs))
    for own, (path, table) in enumerate(zip(PRIMITIVES, prompts.primitive_tables(model.labels), strict=True)):
        database = getattr(model.retrieval, path)
        after = augmented(options, database, adapted(model, options, path, tokens), range(len(database.rows)))
        total = total + w * scale * cos(after, table)[pairs[:, own]]
    return total
