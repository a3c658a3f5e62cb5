# czsl export checkpoint=RUN_DIR format=hub output_dir=OUT     a folder for `hf upload`, which every command opens
# czsl export checkpoint=RUN_DIR format=onnx output_dir=OUT    model.onnx and predict.py, which need no PyTorch
defaults:
  - common
  - machine
  - _self_

checkpoint: ???  # the folder of a finished run
format: ???      # hub or onnx
world: auto      # for onnx: whose pairs it chooses among, as in czsl predict

backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
