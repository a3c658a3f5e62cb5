# czsl export checkpoint=RUN_DIR format=hub output_dir=OUT     a folder for `hf upload`, which every command opens
defaults:
  - common
  - machine
  - _self_

checkpoint: ???  # the folder of a finished run
format: ???      # hub

backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
