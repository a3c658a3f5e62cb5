# czsl report runs=RUN_OR_SWEEP_DIR
# czsl report 'runs=[DIR,DIR]'
#
# Compares runs in tables and figures. Without output_dir, the report on one folder is written into that folder.
defaults:
  - common
  - machine
  - _self_

runs: ???           # a folder, or a list of them; every run below is taken
baseline: null      # a run or a sweep of seeds: every row gets its paired difference from that one
layout: null        # a YAML file that chooses, names and orders the rows, datasets and columns (docs/evaluation.md)
published: all      # the papers' rows beside ours: all, same_backbone or none
html: true          # false: only the tables, which need no model library
curves: null        # the models or rows whose curves are overlaid, as 'curves=[ade,cge]'; null is the best 20
compare: null       # rows to show side by side on the same images, as 'compare=[ade,cge]'; with images, null is the best two
images: null        # those images, by name; null is images on which the first two rows disagree
detailed: 4         # how many settings, best first, get figures of their own
world: closed       # closed or open: whose predictions those figures show
sample_images: 200  # at most this many images for each t-SNE plot, and to find neighbours among; 0 loads no model
seed: 0             # draws the examples and the samples

# Null keeps the run's value.
dataset:
  root: null        # where the dataset is, if it has moved
backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
