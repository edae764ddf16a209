schema_version: 1
name: repaired.circuit
source: heads, mended by circuit-assay. F goes from 0.72 to 0.99 on 6 other prompts.
level: heads
roles:
  early:
    heads: [L0H0, L0H2]
  late:
    heads: [L1H1, L2H3]
    position: [end]
  added:
    heads: [L0H1, L0H3, L1H0, L1H2, L2H2]
pathways:
- sender: early
  receiver: late
  inputs: [k, v]
- sender: late
  receiver: logits
  inputs: [q, k, v]
- sender: added
  receiver: late
  inputs: [q, k, v]
- sender: added
  receiver: logits
  inputs: [q, k, v]
free: [L1H3]
