# VAW-CZSL. This says what to fetch: czsl prepare dataset=vaw_czsl
name: vaw_czsl
root: ${data_dir}/vaw-czsl
folder_names: [vaw-czsl]
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
# The published split is not ours to change, so these only warn.
tolerate: [pairs_without_images, untrained_primitives, identical_images]
published: {attributes: 440, objects: 541, seen_pairs: 11175, train_images: 72203, val_images: 9524, test_images: 10856}
fetch_by_hand: https://drive.google.com/drive/folders/1CalwDXkkGALxz0e-aCFg9xBmf7Pu4eXL
aliases: {}
