# A Llama that the emulated GPU can train in seconds, for count_step.
model: {arch: llama, hidden: 128, layers: 2, heads: 2, kv_heads: 1, ffn: 384, vocab: 2048, tie_embeddings: true}
data: {train: synthetic, seq_len: 128}
parallel: {data: 1}
train: {steps: 3, global_batch: 8, micro_batch: 4, device: cuda, precision: bf16}
checkpoint: {enabled: false}
