# Neely et al. on two CPU cores: DistilBERT on SST-2 and SNLI, with one seed and one epoch.
results: ../results/neely2021-distilbert
seeds: [0]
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
  snli: # trains on the development set
    kind: table
    instances: 40
    train:
      text:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/s1.dev
        sha256: 28a398b5478b10b4b851d4bb5b2e5767171519add6586015ed50b9436df11d00
      text_pair:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/s2.dev
        sha256: a8c59709630b64ba103f7784c0cb7104a6baf23234562487264d9634714f5d2b
      label:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/labels.dev
        sha256: d164d72435c3289fe53cb01e983f7c06e104bf192c0cae9caf2e99bf2e15f974
    test:
      text:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/s1.test
        sha256: 62cb8107dc3c56a4376e5e521842be24e0d61c92c346b94917da2bbf2a47d8be
      text_pair:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/s2.test
        sha256: 1174f3ad30a3c30fc0f9eeffc1b3b6a79e0514026c5a658968a8e2a324b311a1
      label:
        url: https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset/eSNLI/labels.test
        sha256: e25c363e5cc70d5494d6e6555d8053eced22dca836e0f03067530eaad3d4f5f5
    sizes: {validation: 200, test: 1000}
models:
  distilbert:
    checkpoint: distilbert/distilbert-base-uncased
    train: {epochs: 1, batch_size: 64, learning_rate: 1.0e-5, pair_learning_rate: 2.0e-5, schedule: constant}
methods:
  attention_rollout: {}
  attention_flow: {}
  lime: {samples: 1000, sampler: bernoulli, kernel: embedding, layer: block, filler: pad, mask_special: true}
  int_grad_x_input: &paper {output: probability, layer: block, baseline: pad, mask_special: true}
  deeplift: *paper
  grad_shap: *paper
  deep_shap: {output: probability, layer: block, mask_special: true} # with real baselines, unlike the paper's
explain: {instances: 60, target: predicted, stability: 4}
analysis: {absolute: true, special: true, faithfulness: {instances: 0}}
compute: {threads: 1}
