# czsl train resume=RUN_DIR
#
# Continues a run after its last finished epoch. The run's own config.yaml gives all other keys. You may change
# trainer.epochs, trainer.patience, device, workers, the cache's keys, and those that say where a file is.
defaults:
  - common
  - _self_

resume: ???  # the run's folder, or a checkpoint in it
model:  # no other option of a model may change
  descriptions: null  # PLID: where its file of descriptions is, if it has moved
