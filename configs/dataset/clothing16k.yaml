# Clothing16K. This says what to fetch: czsl prepare dataset=clothing16k
name: clothing16k
root: ${data_dir}/clothing16k
folder_names: [clothing16k, clothing]
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
# The published split is not ours to change, so these only warn.
tolerate: [pairs_without_images, untrained_primitives, identical_images]
published: {attributes: 9, objects: 8, seen_pairs: 18, train_images: 7242, val_images: 5515, test_images: 3413}
fetch_by_hand: https://drive.google.com/drive/folders/1ky5BvTFrMkPBdAWixHFGLdcfJHfu5e9_
aliases: {}
