# czsl encode +experiment=NAME
# The keys are those of czsl train. Progress also goes to encode.log, in output_dir or else in cache_dir.
defaults:
  - train
  - _self_
