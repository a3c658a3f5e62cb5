# MIT-States, natural split. Fetch it with: czsl prepare dataset=mit_states
name: mit_states
root: ${data_dir}/mit-states
folder_names: [mit-states]
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
# The published split is not ours to change, so these only warn.
tolerate: [pairs_without_images, untrained_primitives, identical_images]
published: {attributes: 115, objects: 245, seen_pairs: 1262}
sources:
  images: http://wednesday.csail.mit.edu/joseph_result/state_and_transformation/release_dataset.zip
  splits: https://senthilpurushwalkam.com/publications/compositional/compositional_split_natural.tar.gz
aliases: {}
