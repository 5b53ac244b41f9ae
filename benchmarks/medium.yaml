model: {arch: llama, hidden: 512, layers: 8, heads: 8, kv_heads: 4, ffn: 1408, vocab: 32000}
data: {train: synthetic, seq_len: 512}
train: {steps: 3, global_batch: 8, micro_batch: 1, device: cpu, threads: 1}
optimizer: {lr: 1e-4}
checkpoint: {enabled: false}
