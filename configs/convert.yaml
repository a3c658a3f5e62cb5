# python -m czsl.convert checkpoint=AUTHORS_FILE +experiment=ade_ut_zappos output_dir=RUN
# The other keys are those of czsl.train. docs/converting.md says which of them the file decides.
defaults:
  - train
  - _self_

checkpoint: ???
