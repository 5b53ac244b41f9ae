# Trains a model of Llama 3 8B's shape on sequences of 1,048,576 tokens, on one node of 8 H100s. Give it token files, as
# `braid tokenize` writes them:
#     braid train configs/llama-8b-1m.yaml 'data.train=tokens/*.bin'
# The layout is what `braid plan llama-8b-1m --cluster h100 --search` finds, with tiles added for room to spare. It is
# planned to fit into that memory, but it has not run on GPUs.
model:
  arch: llama
  hidden: 4096
  layers: 32
  heads: 32
  kv_heads: 8
  ffn: 14336
  vocab: 128256
  rope_theta: 500000000
data:
  seq_len: 1_048_576
parallel:
  data: 1
  context: 8
  zero: 3
  offload_activations: true
train:
  steps: 1000
  global_batch: 1
  precision: bf16
  recompute: full
  feed_forward_tile: 8192
optimizer:
  lr: 2e-5
  schedule: cosine
  warmup_ratio: 0.05
  min_lr: 2e-6
