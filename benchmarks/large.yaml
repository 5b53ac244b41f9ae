# The size of Qwen2.5-1.5B, for one GPU with 80 GB.
model: {arch: llama, hidden: 1536, layers: 28, heads: 12, kv_heads: 2, ffn: 8960, vocab: 151936, tie_embeddings: true}
data: {train: synthetic, seq_len: 1024}
parallel: {data: 1}
train: {steps: 3, global_batch: 512, micro_batch: 16, device: cuda}
optimizer: {lr: 1e-4}
checkpoint: {enabled: false}
