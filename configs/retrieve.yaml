# czsl retrieve checkpoint=RUN_DIR text="red handbags"    find the images that fit a text
# czsl retrieve checkpoint=RUN_DIR image=FILE             find an image's pairs, and images like it
defaults:
  - common
  - machine
  - _self_

checkpoint: ???  # a run folder, which means its best epoch, or a checkpoint file
text: null       # a pair, an attribute or an object
new_names: auto  # whether it may have names that the model was not trained on; auto refuses likely typos
image: null      # in place of a text: an image file
topk: 5          # how many matches are shown
split: null      # the dataset's images to search; null: test for a text, train for an image
images: null     # a folder to search instead

# For image= only.
label: null  # its true pair, if it is not one of the dataset's files
world: auto  # closed or open: the pairs that are ranked; auto: closed for a benchmark, and otherwise open
bias: null   # added to unseen pairs; null: as chosen on validation for the world

# Null keeps the checkpoint's value.
dataset:
  root: null             # where the dataset is, if it has moved
  skip_bad_images: null  # go on without images that are missing or unreadable
backbone:
  name: null             # where the pretrained backbone is, if it has moved
  second: null           # the same for the second one of backbone=pooled
  pretrained: null       # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
