# czsl prepare dataset=ut_zappos                          fetch, arrange and check a benchmark
# czsl prepare source=TABLE_OR_FOLDER dataset.root=OUT    make a dataset of your own images
# czsl prepare dataset.root=DIR check=true                check a dataset, and change nothing
# czsl prepare vectors=glove                              fetch word vectors: glove, word2vec or fasttext
# czsl prepare cache=true                                 list what the cache holds
defaults:
  - common
  - _self_
  - dataset: custom

data_dir: ${oc.env:CZSL_DATA,data}  # holds benchmarks and word vectors: CZSL_DATA if that is set
cache_dir: ${oc.env:CZSL_CACHE,'~/.cache/czsl'}  # for frozen tokens and downloads: CZSL_CACHE if that is set
cache_limit_gb: null  # beyond it, what was used longest ago is dropped; null is no limit
cache: false          # list what the cache holds
dataset:
  root: null          # the dataset's folder; a benchmark's is under data_dir
check: false          # only check the dataset
overwrite: false      # replace a dataset or word vectors that are already there

# Your own images
source: null         # a table of images and labels, or a tree of folders named by the labels
link: false          # symbolic links to the images instead of copies
table:
  columns:           # their headings; null: found by the usual names
    image: null      # of the file names
    attribute: null  # of the attributes, or a list of several kinds, such as [colour,material]
    object: null     # of the objects
    split: null      # of train, val or test, if the table has a split
  image_dir: null    # the folder in which images are looked for; null: the table's folder
  sheet: null        # which sheet of a workbook
  encoding: null     # null: Unicode or Windows-1252
seed: 0              # draws the split
split:               # made when the source has none
  remake: false      # make one even if the source, or the dataset that is overwritten, has one
  unseen_pairs: 0.3  # the share of pairs kept out of training: half for val, half for test; 0 trains on every pair
  seen_images: 0.2   # the share of each seen pair's images that val and test get between them
keep_split: null     # an earlier dataset, whose images and pairs keep their split; null: the one that is overwritten

# Benchmarks and word vectors
archives: []   # files or folders that you already have, in place of a download
download:
  dir: ${cache_dir}/downloads  # where downloads are kept
  retries: 5   # after a download fails
  timeout: 60  # seconds of silence
vectors: null  # word vectors to fetch: glove, word2vec or fasttext
vector_sources:
  glove: https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip  # its address
  word2vec: https://github.com/RaRe-Technologies/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz  # as gensim fetches it
  fasttext: https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/cc.en.300.vec.gz  # its address
