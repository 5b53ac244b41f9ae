# Teaches SmolLM2 your conversations. Each line of chats.jsonl has one, and only its answers are trained:
#     {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
#
#     braid train finetune-smollm2 model.from=hf://HuggingFaceTB/SmolLM2-135M-Instruct data.train=chats.jsonl
#     braid export runs/finetune-smollm2 my-smollm2
data:
  validation: 0.05
  seq_len: 1024
  packing: documents
train:
  epochs: 2
  global_batch: 8
  eval_every: 50
optimizer:
  lr: 1e-4
  weight_decay: 0
  schedule: cosine
  warmup_ratio: 0.05
