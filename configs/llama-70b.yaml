# Pre-trains a model of Llama 3.1 70B's shape on 64 nodes of 8 GPUs with 80 GB each. Give it token files, as
# `braid tokenize` writes them, and start it through a launcher (see docs/clusters.md):
#     braid train configs/llama-70b.yaml 'data.train=tokens/*.bin'
# The layout is planned to fit into that memory, but it has not run on such a cluster.
model:
  arch: llama
  hidden: 8192
  layers: 80
  heads: 64
  kv_heads: 8
  ffn: 28672
  vocab: 128256
  rope_theta: 500000
data:
  validation: 0.00001
  seq_len: 8192
parallel:
  data: 16
  tensor: 8
  pipeline: 4
  zero: 1
  sequence: true
  schedule: interleaved
  chunks: 4
train:
  steps: 250_000  # 2 trillion tokens
  global_batch: 1024
  precision: bf16
  eval_every: 1000
optimizer:
  lr: 1.5e-4
  schedule: cosine
  warmup_ratio: 0.008
  min_lr: 1.5e-5
