# @package _global_
# PLID on MIT-States, with its authors' settings. As published, it needs model.descriptions=FILE.
#   czsl train +experiment=plid_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: plid

feasibility:
  vectors: glove
