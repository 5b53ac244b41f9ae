# Pre-trains a model of Llama 3.1 405B's shape on 1,024 nodes of 8 GPUs with 80 GB each. Give it token files, as
# `braid tokenize` writes them, and start it through a launcher (see docs/clusters.md):
#     braid train configs/llama-405b.yaml 'data.train=tokens/*.bin'
# The layout is planned to fit into that memory, but it has not run on such a cluster.
model:
  arch: llama
  hidden: 16384
  layers: 126
  heads: 128
  kv_heads: 8
  ffn: 53248
  vocab: 128256
  rope_theta: 500000
data:
  validation: 0.00001
  seq_len: 8192
parallel:
  data: 64
  tensor: 8
  pipeline: 16
  zero: 1
  sequence: true
train:
  steps: 900_000  # 15 trillion tokens
  global_batch: 2048
  recompute: selective
  precision: bf16
  eval_every: 1000
optimizer:
  lr: 8e-5
  schedule: cosine
  warmup_ratio: 0.008888  # 8,000 steps
  min_lr: 8e-7
