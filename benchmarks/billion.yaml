# 1.04 billion parameters, so 16.6 GB of fp32 state, of which 12.5 GB go to disk.
model: {arch: llama, hidden: 2048, layers: 16, heads: 32, kv_heads: 8, ffn: 8192, vocab: 32000, tie_embeddings: true}
data: {train: synthetic, seq_len: 64}
parallel: {data: 4, zero: 3, offload: disk}
train: {steps: 2, global_batch: 4, micro_batch: 1, device: cpu, threads: 1}
optimizer: {lr: 1e-4}
checkpoint: {enabled: false}
