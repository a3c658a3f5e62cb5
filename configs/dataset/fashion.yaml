# Catalogue photos of 12 colours x 12 articles, small enough for a CPU. Give its folder as dataset.root.
name: fashion
root: ???
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
tolerate: []
aliases: {}
