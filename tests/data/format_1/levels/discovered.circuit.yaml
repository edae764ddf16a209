schema_version: 1
name: discovered.circuit
model: gpt2
task: gpt2
source: Discovered by circuit-assay on 6 prompts, where it keeps 0.86 of the effect
heads: [L0H0, L0H1, L0H2, L0H3]
edges: [L0H0->logits, L0H1->logits, L0H2->logits]
scores: {L0H0: 0.83913, L0H1: 0.759946, L0H2: 1.8912, L0H3: 0.9348, L1H0: 0.0659809, L1H1: 0.0870753, L1H2: 0.138068,
  L1H3: 0.0996172, L2H0: 0.104929, L2H1: -0.131213, L2H2: 0.0443156, L2H3: 0.187318}
