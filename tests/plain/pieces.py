"""What several transcriptions share."""

import torch
import torch.nn.functional as F


def cos(u, table):
    return F.cosine_similarity(u[:, None], table, dim=-1)


def joined_words(model, pairs):
    """[w_a; w_o] for each pair."""
    return torch.cat([model.labels.attributes[pairs[:, 0]], model.labels.objects[pairs[:, 1]]], dim=1)


def seen_classes(model, pairs):
    """The seen pairs, and the places of `pairs` among them."""
    seen = model.vocabulary.pairs["train"]
    return seen, torch.tensor([seen.tolist().index(pair) for pair in pairs.tolist()])
