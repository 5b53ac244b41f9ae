model: {arch: llama, hidden: 256, layers: 4, heads: 8, kv_heads: 4, ffn: 768, vocab: 4096}
data: {train: synthetic, seq_len: 256}
train: {steps: 6, global_batch: 16, micro_batch: 2, device: cpu, threads: 1}
optimizer: {lr: 1e-4}
checkpoint: {enabled: false}
