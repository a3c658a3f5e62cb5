# Any folder in the field's layout. Make one with: python -m czsl.prepare source=TABLE_OR_FOLDER dataset.root=OUT
name: custom
root: ???
skip_bad_images: false
tolerate: []
aliases: {}
