# nanoGPT's CPU recipe. Give it Tiny Shakespeare:
#     braid train configs/nanogpt.yaml data.train=tinyshakespeare.txt
model:
  arch: gpt2
  hidden: 128
  layers: 4
  heads: 4
data:
  validation: 0.1
  seq_len: 64
parallel:
  data: 2
  tensor: 2
  pipeline: 2
  zero: 1
train:
  steps: 2000
  global_batch: 12
  micro_batch: 3
  eval_every: 500
optimizer:
  lr: 1e-3
  betas: [0.9, 0.99]
  schedule: cosine
  warmup_ratio: 0.05
  min_lr: 1e-4
