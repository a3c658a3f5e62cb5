# For a model that embeds no names.
_target_: czsl.labels.base.NoLabels
