# @package _global_
defaults:
  - override /backbone: clip
  - override /labels: plain_prompts

model:
  _target_: czsl.models.clip_zero_shot.ClipZeroShot

trainer:
  epochs: 0
