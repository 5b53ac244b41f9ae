# A small Llama learns Braid's own manual, byte by byte, on 8 CPU processes.
#
#     braid train quickstart
model:
  arch: llama
  hidden: 96
  layers: 4
  heads: 4
  kv_heads: 2
  tie_embeddings: true
data:
  train: [../README.md, ../docs/*.md]
  validation: 0.03
  seq_len: 64
parallel:
  data: 2
  tensor: 2
  pipeline: 2
  zero: 3
train:
  steps: 200
  global_batch: 16
  micro_batch: 4
  eval_every: 50
  device: cpu
optimizer:
  lr: 3e-3
  schedule: cosine
  warmup_ratio: 0.1
  min_lr: 3e-4
