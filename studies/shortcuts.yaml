# Three planted shortcuts on SST-2: which methods find them, and does the advice pick those?
# Sized for one CPU core: short sentences, a cut training set, a small BiLSTM, modest budgets, no probe.
results: ../results/shortcuts
seeds: [0, 1, 2]
datasets:
  token: &sst2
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
    max_words: 16
    sizes: {train: 1000, validation: 40, test: 400}
    shortcut: {kind: token, copies: 3}
  context: {<<: *sst2, shortcut: {kind: context, copies: 3}}
  ordered-pair: {<<: *sst2, shortcut: {kind: ordered_pair, copies: 3}}
models:
  bert-tiny:
    checkpoint: google/bert_uncased_L-2_H-128_A-2
    train: {epochs: 3, learning_rate: 4.0e-4, warmup_steps: 20, best_by: last}
  bilstm:
    kind: bilstm
    embedding_size: 48
    hidden_size: 48
    min_count: 8 # the copies count too
    train: {epochs: 4, learning_rate: 1.0e-2, best_by: last}
methods:
  greedy: {}
  partition_shap: {evaluations: 200}
  lime: {}
  vanilla_grad: {}
  grad_x_input: {}
  int_grad: {steps: 25}
  int_grad_x_input: {steps: 25}
  quick_shap: {}
  quick_int_grad: {}
  occlusion: {}
  random: {}
explain: {instances: 40, stability: 6}
compute: {threads: 1}
