"""Soft prompts as CSP runs them: every prompt goes through the text tower whole."""

import torch


def encode(clip, prompts):
    """[N, L, W] token embeddings that close with the end token."""
    length = prompts.shape[1]
    states = clip.transformer(prompts + clip.positional_embedding[:length], attn_mask=clip.attn_mask[:length, :length])
    return clip.ln_final(states[:, -1]) @ clip.text_projection


def _prompts(labels, prefix, *middle):
    count = len(middle[0])
    parts = [labels.start, prefix, *middle, labels.end]
    return torch.cat([part if part.ndim == 3 else part.expand(count, -1, -1) for part in parts], dim=1)


def pair_table(labels, pairs):
    tokens = labels.pair_tokens
    prompts = _prompts(labels, tokens.prefix, tokens.attributes[pairs[:, :1]], tokens.objects[pairs[:, 1:]])
    return encode(labels.tower.clip, prompts)


def primitive_tables(labels):
    tokens = labels.primitive_tokens
    attributes = _prompts(labels, tokens.prefix, tokens.attributes[:, None], labels.object_word)
    objects = _prompts(labels, torch.cat([tokens.prefix, labels.placeholder]), tokens.objects[:, None])
    return encode(labels.tower.clip, attributes), encode(labels.tower.clip, objects)
