# python -m czsl.prepare dataset=ut_zappos                          fetch, arrange and check a benchmark
# python -m czsl.prepare source=TABLE_OR_FOLDER dataset.root=OUT    make a dataset of your own images
# python -m czsl.prepare dataset.root=DIR check=true                check a dataset, and change nothing
# python -m czsl.prepare vectors=glove                              fetch word vectors: glove, word2vec or fasttext
# python -m czsl.prepare cache=true                                 list what the cache holds
defaults:
  - common
  - _self_
  - dataset: custom

data_dir: ${oc.env:CZSL_DATA,data}
cache_dir: ${oc.env:CZSL_CACHE,'~/.cache/czsl'}
cache_limit_gb: null  # beyond it, what was used longest ago is dropped; null is no limit
cache: false
dataset:
  root: null  # word vectors and the cache need none
check: false
overwrite: false

# Your own images
source: null
link: false  # symbolic links to the images instead of copies
table:
  columns: {image: null, attribute: null, object: null, split: null}  # null: found by the usual names
  image_dir: null  # the folder in which images are looked for; null: the table's folder
  sheet: null
  encoding: null  # null: Unicode or Windows-1252
seed: 0
split:  # made when the source has none
  remake: false  # make one even if the source, or the dataset that is overwritten, has one
  unseen_pairs: 0.3  # the share of pairs kept out of training: half for val, half for test; 0 trains on every pair
  seen_images: 0.2  # the share of each seen pair's images that val and test get between them
keep_split: null  # an earlier dataset, whose images and held-out pairs keep their split; null: the one that is overwritten

# Benchmarks and word vectors
archives: []  # files or folders that you already have, in place of a download
download:
  dir: ${cache_dir}/downloads
  retries: 5
  timeout: 60  # seconds of silence
vectors: null
vector_sources:
  glove: https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip
  # The file that gensim's downloader fetches as word2vec-google-news-300.
  word2vec: https://github.com/RaRe-Technologies/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz
  fasttext: https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/cc.en.300.vec.gz
