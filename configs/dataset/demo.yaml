# Coloured and patterned shapes, generated on first use.
name: demo
root: ${cache_dir}/demo
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
tolerate: []
aliases: {}
