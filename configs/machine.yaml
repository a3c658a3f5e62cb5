# The machine. Every command that runs a model takes these keys.
device: auto           # auto, cpu, cuda or cuda:N
precision: auto        # auto is bf16 or fp16 on CUDA; on a CPU, fp32, with a bf16 frozen pass where that is faster
workers: auto          # threads that read ahead; auto is up to 8 on CUDA, and 0 on a CPU
cache_dir: ${oc.env:CZSL_CACHE,'~/.cache/czsl'}  # for frozen tokens and downloads: CZSL_CACHE if that is set
cache_tokens: true     # keep the frozen backbone's output under cache_dir
cache_limit_gb: null   # beyond it, what was used longest ago is dropped; null is no limit
cache_memory_gb: null  # of cached tokens held on the device or in memory; null: what fits; 0: read from disk
trust_code: false      # allow a stored run to import code that lies in its own folder
output_dir: null       # where the results go; null: a new folder under outputs/

hydra:
  sweep:
    dir: ${folder_or_else:${output_dir},outputs/sweep/${now:%Y-%m-%d_%H-%M-%S}}
    subdir: ${hydra.job.num}
