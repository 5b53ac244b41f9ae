# Pre-trains a model of Llama 3.1 8B's shape on 8 nodes of 8 GPUs with 80 GB each. Give it token files, as
# `braid tokenize` writes them, and start it through a launcher (see docs/clusters.md):
#     braid train configs/llama-8b.yaml 'data.train=tokens/*.bin'
# The layout is planned to fit into that memory, but it has not run on such a cluster.
model:
  arch: llama
  hidden: 4096
  layers: 32
  heads: 32
  kv_heads: 8
  ffn: 14336
  vocab: 128256
  rope_theta: 500000
data:
  validation: 0.00001
  seq_len: 8192
parallel:
  data: 64
  zero: 3
  shard_size: 8  # weights are gathered within a node
train:
  steps: 250_000  # 1 trillion tokens
  global_batch: 512
  precision: bf16
  eval_every: 1000
optimizer:
  lr: 3e-4
  schedule: cosine
  warmup_ratio: 0.008
  min_lr: 3e-5
