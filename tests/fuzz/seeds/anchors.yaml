x-small: &small {hidden: 8, layers: 2}
x-deep: &deep {layers: 9, ffn: 5, heads: 1}
model:
  heads: &heads 2
  <<: [*small, *deep]
  kv_heads: *heads
data: {train: ["~/café 1.txt", '../*.bin'], validation: 0.1, seq_len: 1e1}
parallel.layers_per_stage: [1, 1]
train: {steps: 1_000, global_batch: 4, precision: null, reproducible: yes}
