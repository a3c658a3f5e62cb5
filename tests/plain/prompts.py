"""Soft prompts as CSP runs them: every prompt goes through the text tower whole."""

import torch


def _states(clip, prompts):
    length = prompts.shape[1]
    return clip.transformer(prompts + clip.positional_embedding[:length], attn_mask=clip.attn_mask[:length, :length])


def encode(clip, prompts):
    """[N, L, W] token embeddings that close with the end token."""
    return clip.ln_final(_states(clip, prompts)[:, -1]) @ clip.text_projection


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


def shared_tables(labels, pairs, attributes, objects):
    prompts = (
        _prompts(labels, labels.pair_tokens.prefix, attributes[pairs[:, :1]], objects[pairs[:, 1:]]),
        _prompts(labels, labels.attribute_prefix, attributes[:, None]),
        _prompts(labels, labels.object_prefix, objects[:, None]),
    )
    return [encode(labels.tower.clip, prompt) for prompt in prompts]


def pair_states(labels, pairs):
    tokens, clip = labels.pair_tokens, labels.tower.clip
    prompts = _prompts(labels, tokens.prefix, tokens.attributes[pairs[:, :1]], tokens.objects[pairs[:, 1:]])
    return _states(clip, torch.cat([prompts, clip.token_embedding.weight[0].expand(len(pairs), 1, -1)], dim=1))
