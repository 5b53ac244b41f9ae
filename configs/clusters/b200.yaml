# Nodes of eight B200 with NVLink, and one InfiniBand port of 400 Gbit/s for each GPU, as in a DGX B200.
# Rates are the data sheets', for one direction. docs/planning.md explains each key.
name: B200
device:
  kind: cuda
  memory_gib: 179
  bf16_tflops: 2250
  fp32_tflops: 75
  memory_gb_per_s: 7700
  launch_us: 5
  capability: 100
  price_per_hour: 5.5  # put in your own
node:
  devices: 8
  memory_gib: 2048
  link_gb_per_s: 900
  link_latency_us: 5
  host_gb_per_s: 50
  disk_gb_per_s: 25
network:
  gb_per_s: 50
  latency_us: 10
efficiency:
  products: 0.78
  attention: 0.4
  memory: 0.45
  links: 0.9
  overlap: 0.85
allowance:
  context_mib: 1024
  communicator_mib: 1110  # NCCL takes a third more thread blocks than on an H100
  peer_mib: 450
  narrow_communicator_mib: 140
  narrow_peer_mib: 60
  process_mib: 2048
  margin: 0.05
