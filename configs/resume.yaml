# python -m czsl.train resume=RUN_DIR
# The run's own config.yaml gives all other keys. docs/runs.md lists those that may be changed.
defaults:
  - common
  - _self_

resume: ???
