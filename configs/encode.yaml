# czsl encode +experiment=NAME
#
# Fills the token cache for a run, and trains nothing. The keys are those of czsl train.
# Progress also goes to encode.log, in output_dir or else in cache_dir.
defaults:
  - train
  - _self_
