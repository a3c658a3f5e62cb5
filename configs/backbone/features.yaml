# Features that were computed elsewhere, matched to the dataset's images by name. The photos need not be there.
_target_: czsl.backbones.features.FeatureBackbone
file: ???  # an .npz file with `images` [N] and `features` [N, D] or [N, T, D], or a .t7 file of the field's
