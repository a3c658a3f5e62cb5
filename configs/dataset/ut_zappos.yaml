# UT-Zappos, natural split; for non-commercial research. Fetch it with: czsl prepare dataset=ut_zappos
name: ut_zappos
root: ${data_dir}/ut-zap50k
folder_names: [ut-zap50k, ut-zappos]
train_fraction: 1.0  # the share of each seen pair's training images that is used
skip_bad_images: false
# The published split is not ours to change, so these only warn.
tolerate: [pairs_without_images, untrained_primitives, identical_images]
published: {attributes: 16, objects: 12, seen_pairs: 83, train_images: 22998, val_images: 3214, test_images: 2914}
sources:
  images: http://vision.cs.utexas.edu/projects/finegrained/utzap50k/ut-zap50k-images.zip
  splits: https://senthilpurushwalkam.com/publications/compositional/compositional_split_natural.tar.gz
# The labels are shop categories; these are the words that the field looks up for them in word2vec.
aliases:
  Faux.Fur: fake fur
  Faux.Leather: fake leather
  Full.grain.leather: thick leather
  Hair.Calf: hair leather
  Patent.Leather: shiny leather
  Boots.Ankle: ankle boots
  Boots.Knee.High: knee high boots
  Boots.Mid-Calf: midcalf boots
  Shoes.Boat.Shoes: boat shoes
  Shoes.Clogs.and.Mules: clogs shoes
  Shoes.Flats: flats shoes
  Shoes.Heels: heels
  Shoes.Loafers: loafers
  Shoes.Oxfords: oxford shoes
  Shoes.Sneakers.and.Athletic.Shoes: sneakers
