# czsl audit checkpoint=RUN_DIR
#
# Ranks the labels of the run's dataset, in every split, by how probably they are wrong, and suggests others.
defaults:
  - common
  - machine
  - _self_

checkpoint: ???  # a run on the dataset, which gives the backbone and its cached tokens
shown: 50        # how many suspects the contact sheet has

# Null keeps the run's value.
dataset:
  root: null             # where the dataset is now, or another dataset to audit
  skip_bad_images: null  # go on without images that are missing or unreadable
backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
