# czsl convert checkpoint=AUTHORS_FILE +experiment=ade_ut_zappos output_dir=RUN
#
# Makes a run of a checkpoint that the authors of ADE or CSP saved. The other keys are those of czsl train.
# The file sets those that its weights imply, unless you give them.
defaults:
  - train
  - _self_

checkpoint: ???  # ADE's ckpt_best_auc.t7, or a soft_embeddings.pt of CSP or CoOp
