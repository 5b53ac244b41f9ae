model: {hidden: 32, layers: 2, heads: 2}
data: {train: main.cpp, seq_len: 16}
parallel: {data: 2, pipeline: 2, zero: 3, timeout_s: 60}
train: {steps: 20, global_batch: 4, device: cpu}
optimizer: {lr: 0.01}
