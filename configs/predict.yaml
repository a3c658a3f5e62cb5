# czsl predict checkpoint=RUN_DIR images=FILE_OR_FOLDER
#
# Labels images with a trained model, and writes a table of their best pairs.
defaults:
  - common
  - machine
  - _self_

checkpoint: ???  # a run folder, which means its best epoch, or a checkpoint file
images: ???      # an image file, or a folder that is searched to any depth
topk: 5          # how many pairs each image gets
world: auto      # closed: the pairs that the dataset lists; open: every attribute with every object;
                 # auto: closed for a benchmark and with split or pairs, and otherwise open
split: null      # val or test: of the closed world's unseen pairs, only that split's, as in the evaluator
pairs: null      # a file with a pair a line, or a table of pairs, in place of the world's
new_names: auto  # whether those may have names that the model was not trained on; auto refuses likely typos
bias: null       # added to unseen pairs; null: as chosen on validation for the world

backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
