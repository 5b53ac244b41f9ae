# Nodes of eight A100 SXM of 80 GB with NVLink, and one InfiniBand port of 200 Gbit/s for each GPU, as in a DGX A100.
# Rates are the data sheets', for one direction. docs/planning.md explains each key.
name: A100 SXM 80 GB
device:
  kind: cuda
  memory_gib: 80
  bf16_tflops: 312
  fp32_tflops: 19.5
  memory_gb_per_s: 2039
  launch_us: 5
  capability: 80
  price_per_hour: 1.5  # put in your own
node:
  devices: 8
  memory_gib: 2048
  link_gb_per_s: 300
  link_latency_us: 5
  host_gb_per_s: 25
  disk_gb_per_s: 25
network:
  gb_per_s: 25
  latency_us: 10
efficiency:
  products: 0.78
  attention: 0.4
  memory: 0.45
  links: 0.9
  overlap: 0.85
allowance:
  context_mib: 1024
  communicator_mib: 830
  peer_mib: 450
  narrow_communicator_mib: 140
  narrow_peer_mib: 60
  process_mib: 2048
  margin: 0.05
