# Pre-trains GPT-2 124M on 10 billion tokens, on all GPUs of a machine, with GPT-3 Small's batch and rate:
#     braid train configs/gpt2-124m.yaml data.train=corpus/ data.tokenizer=hf://openai-community/gpt2
model:
  arch: gpt2
  hidden: 768
  layers: 12
  heads: 12
  vocab: 50257
data:
  validation: 0.001
  seq_len: 1024
parallel:
  zero: 1
train:
  steps: 19_073
  global_batch: 512
  micro_batch: 16
  eval_every: 250
optimizer:
  lr: 6e-4
  schedule: cosine
  warmup_ratio: 0.03748  # 715 steps
  min_lr: 6e-5
