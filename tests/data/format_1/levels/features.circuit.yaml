schema_version: 1
name: features
level: features
dictionaries: {res: ../res, mlp: ../mlp}
errors: ablate
roles:
  early:
    features: [res/0, res/1, res/2, res/3, res/4, res/5, res/6, res/7, res/8, res/9, res/10, res/11, res/12, res/13, res/14,
      res/15]
  late:
    features: [mlp/0, mlp/1, mlp/2, mlp/3, mlp/4, mlp/5, mlp/6, mlp/7]
    position: [end]
pathways:
- sender: early
  receiver: late
  inputs: [k, v]
- sender: late
  receiver: logits
  inputs: [q, k, v]
free: [mlp/30]
