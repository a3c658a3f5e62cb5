"""The cache on disk: the files of frozen tokens, and keeping `cache_dir` within its limit."""
