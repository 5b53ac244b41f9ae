model: {arch: llama, hidden: 512, layers: 4, heads: 8, kv_heads: 4, ffn: 1408, vocab: 4096}
data: {train: synthetic, seq_len: 4096}
train: {steps: 3, global_batch: 1, micro_batch: 1, device: cpu, threads: 1}
optimizer: {lr: 1e-4}
checkpoint: {enabled: false}
