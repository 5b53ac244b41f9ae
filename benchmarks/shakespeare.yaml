# A small Llama on the bytes of Tiny Shakespeare. The scripts that use it set data.train.
model: {arch: llama, hidden: 64, layers: 2, heads: 4}
data: {validation: 0.02, tokenizer: bytes, seq_len: 64}
train: {steps: 1000, global_batch: 16, micro_batch: 8, device: cpu, threads: 1}
optimizer: {lr: 3e-3, warmup_steps: 20}
checkpoint: {enabled: false}
telemetry: {tensorboard: false}
