# One workstation with two GeForce RTX 4090. Set node.devices to the number in yours.
# Rates are the data sheets', for one direction. docs/planning.md explains each key.
name: RTX 4090 workstation
nodes: 1
device:
  kind: cuda
  memory_gib: 23.6
  bf16_tflops: 165.2  # with sums in fp32
  fp32_tflops: 82.6
  memory_gb_per_s: 1008
  launch_us: 5
  capability: 89
  price_per_hour: 0.4  # put in your own
node:
  devices: 2
  memory_gib: 128
  link_gb_per_s: 15.75  # half of PCI Express 4.0 x16, since the cards reach each other only through the host
  link_latency_us: 10
  host_gb_per_s: 25
  disk_gb_per_s: 5
efficiency:
  products: 0.78
  attention: 0.4
  memory: 0.45
  links: 0.9
  overlap: 0.85
allowance:
  context_mib: 1024
  communicator_mib: 100
  peer_mib: 30
  narrow_communicator_mib: 100
  narrow_peer_mib: 30
  process_mib: 2048
  margin: 0.05
