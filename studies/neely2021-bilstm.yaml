# Neely et al. on two CPU cores: the BiLSTM on SST-2, with word vectors learned from scratch.
results: ../results/neely2021-bilstm
seeds: [0, 1, 2]
datasets:
  sst2:
    kind: table
    train:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/SST/train.txt
      sha256: e2f3f41b0b1e6d4dddc0effe3bfc2d27ed8928079aa9a03d652311614fc5feb7
    validation:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/SST/dev.txt
      sha256: 0e9336aed6e4730e19f58d00a77b3f0297efdb755f7b5e598c98a05e3f97ea40
    test:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/SST/test.txt
      sha256: 6e54806dee95cf80cd918e7dfb3f6770f6df24bf826f289a4d1f709e1c8f6761
models:
  bilstm:
    kind: bilstm
    train: {epochs: 40, patience: 5, batch_size: 64, optimizer: amsgrad, learning_rate: 1.0e-3, weight_decay: 1.0e-5, schedule: constant, best_by: accuracy}
methods:
  attention: {}
  lime: {samples: 1000, sampler: bernoulli, kernel: embedding, layer: block, filler: pad, mask_special: true}
  int_grad_x_input: &paper {output: probability, layer: block, baseline: pad, mask_special: true}
  deeplift: *paper
  grad_shap: *paper
  deep_shap: {output: probability, layer: block, mask_special: true} # with real baselines, unlike the paper's
explain: {instances: 500, target: predicted}
analysis: {absolute: true, special: true}
