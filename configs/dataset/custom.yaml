# Any folder in the field's layout. Make one with: czsl prepare source=TABLE_OR_FOLDER dataset.root=OUT
name: custom            # in the names of runs and in tables
root: ???               # the dataset's folder
train_fraction: 1.0     # the share of each seen pair's training images that is used
skip_bad_images: false  # go on without images that are missing or unreadable
tolerate: []            # failed checks that only warn, such as identical_images
aliases: {}             # label -> the words to look up in a word-vector file
