# @package _global_
# CompCos on MIT-States.
# Its open-world form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=compcos_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: compcos

labels:
  vectors: [fasttext, word2vec]
