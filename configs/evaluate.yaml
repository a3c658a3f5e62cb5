# czsl evaluate checkpoint=RUN_DIR_OR_FILE    score a trained model on val and test, in both worlds
# czsl evaluate scores=FILE.npz               score a matrix that any program made
# czsl evaluate scores=FILE.npz dataset.root=DIR name="Their method"    and make it a row for czsl report
defaults:
  - common
  - machine
  - _self_

checkpoint: null    # a run folder, which means its best epoch, or a checkpoint file
scores: null        # in place of a checkpoint: an .npz file of scores and labels, or a list of them
name: null          # of the row that those scores get; files under one name are its seeds
save_scores: false  # also write each split's scores and embeddings as .npz files
adapt: null         # tomcat or prior: test-time adaptation, which learns from the images that it scores

adaptation:  # the last key is for adapt=prior, and the others for adapt=tomcat
  lr: [0, 5e-6, 2.5e-5, 1.25e-4]  # validation chooses one of these for each world
  alpha: [0, 1.25]                # and one of these: the weight of the queued images
  beta: 10                        # how sharply a queued image's vote falls with its distance
  theta: 1                        # how much less a pair moves for an image that is like it
  alignment: 3.5                  # lambda: the weight of the loss between queues and table
  weight_decay: 1e-3              # of AdamW
  order: 0                        # the seed of the images' order
  steps: [0, 1, 3]                # of EM; validation chooses one for each world

# Null keeps the checkpoint's value.
topk: null       # an image counts as right if its pair is among this many best
precision: null  # auto, fp32, bf16 or fp16
dataset:
  root: null             # where the dataset is now, or another dataset to evaluate on
  skip_bad_images: null  # go on without images that are missing or unreadable
backbone:
  name: null        # where the pretrained backbone is, if it has moved
  second: null      # the same for the second one of backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
  file: null        # where the file of backbone=features is, if it has moved
labels:
  chunk_size: null  # prompts that the text tower encodes at a time
model:  # no other option of a model may change
  fusion: null            # ADE, Troika: how pair, attribute and object scores are combined
  inference: null         # ADE: how those scores are weighted
  shortlist: null         # Troika: an approximation: only so many seen and unseen pairs per image are scored in full
  exact_open_pairs: null  # CAPE: the most pairs for which the open world is scored exactly
  descriptions: null      # PLID: where its file of descriptions is, if it has moved
feasibility:       # the open world's filter
  vectors: null    # any of word_vectors, or clip; none turns the filter off
  measure: null    # companions or relatedness
  threshold: null  # pairs below it are ruled out
word_vectors:         # for a new feasibility.vectors
  glove: null         # GloVe's file
  word2vec: null      # word2vec's file
  fasttext: null      # fastText's file
  numberbatch: null   # ConceptNet Numberbatch's file
  text_encoder: null  # a sentence encoder's name or folder
