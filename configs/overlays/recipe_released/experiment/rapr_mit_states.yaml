backbone:
  lora_blocks: 1
feasibility:
  threshold: 0.4
