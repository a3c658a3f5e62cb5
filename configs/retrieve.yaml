# python -m czsl.retrieve checkpoint=RUN_DIR text="red handbags"
# python -m czsl.retrieve checkpoint=RUN_DIR image=FILE
defaults:
  - common
  - machine
  - _self_

checkpoint: ???
text: null     # a pair, an attribute or an object
new_names: auto  # whether it may have names that the model was not trained on; auto refuses likely slips
image: null
topk: 5
split: null    # the dataset's images to search; null: test for a text, train for an image
images: null   # a folder to search instead

# For image= only.
label: null    # its true pair, if it is not one of the dataset's files
world: auto    # closed or open: the pairs that are ranked; auto: closed for a benchmark, and otherwise open
bias: null     # added to unseen pairs; null: as chosen on validation for the world

# Null keeps the checkpoint's value.
dataset:
  root: null
  skip_bad_images: null
backbone:
  name: null
  second: null  # backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
