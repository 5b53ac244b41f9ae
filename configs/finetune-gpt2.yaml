# Fine-tunes GPT-2 or DistilGPT2 on your text, with the model's own tokenizer:
#     braid train finetune-gpt2 model.from=hf://openai-community/gpt2 data.train=my.txt
#     braid export runs/finetune-gpt2 my-gpt2
model:
  dropout: 0.1
data:
  validation: 0.05
  seq_len: 512
train:
  epochs: 2
  global_batch: 8
  micro_batch: 2
  eval_every: 50
optimizer:
  lr: 5e-5
  weight_decay: 0.01
  schedule: linear
  warmup_ratio: 0.05
