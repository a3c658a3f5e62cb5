# Any folder in the field's layout. Make one with: czsl prepare source=TABLE_OR_FOLDER dataset.root=OUT
name: custom
root: ???
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
tolerate: []
aliases: {}
