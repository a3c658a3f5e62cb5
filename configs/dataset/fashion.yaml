# Catalogue photos of 12 colours x 12 articles, small enough for a CPU. Give its folder as dataset.root.
name: fashion
root: ???
skip_bad_images: false
tolerate: []
aliases: {}
