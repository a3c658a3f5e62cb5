# Coloured and patterned shapes, generated on first use.
name: demo
root: ${cache_dir}/demo
skip_bad_images: false
tolerate: []
aliases: {}
