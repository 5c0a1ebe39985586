# A planted token on SST-2 and DistilBERT: shortcuts.yaml for a larger model.
# Sized for one CPU core: one seed, 100 training steps, and the cheaper methods.
results: ../results/shortcuts-distilbert
seeds: [0]
datasets:
  token:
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
    sizes: {train: 400, validation: 16, test: 100}
    shortcut: {kind: token, copies: 1}
models:
  distilbert:
    checkpoint: distilbert/distilbert-base-uncased
    train: {epochs: 1, batch_size: 8, learning_rate: 1.0e-4, warmup_steps: 10}
methods: [greedy, vanilla_grad, grad_x_input, quick_shap, quick_int_grad, occlusion, random]
explain: {instances: 30, stability: 4}
compute: {threads: 1}
