# Neely, Schouten, Bleeker and Lucic: the full grid, with their conventions.
results: ../results/neely2021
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
  imdb:
    kind: table
    max_words: 240
    train:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/IMDB/train.csv
    validation:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/IMDB/dev.csv
      sha256: c3e18d3bc5465420d3c261128a0128244dbbea7ab27953b80678ef4b6a3b11d9
    test:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/IMDB/test.csv
      sha256: aada01c2ec908e3acf9dcb2df397d296192aefa37c99dc9db23625d18289c547
  snli: {kind: hub, id: stanfordnlp/snli, text: premise, text_pair: hypothesis}
  mnli:
    kind: hub
    id: nyu-mll/multi_nli
    text: premise
    text_pair: hypothesis
    validation: validation_matched
    test: {id: facebook/xnli, subset: en, split: test}
  quora: # GLUE hides its test labels, so its training split is cut 80/10/10
    kind: hub
    id: nyu-mll/glue
    subset: qqp
    text: question1
    text_pair: question2
    validation: null
    test: null
    holdout: 0.1
    max_words: 199
models:
  bilstm: &bilstm
    kind: bilstm
    vectors: {url: "https://dl.fbaipublicfiles.com/fasttext/vectors-english/wiki-news-300d-1M.vec.zip"}
    train: {epochs: 40, patience: 5, batch_size: 64, optimizer: amsgrad, learning_rate: 1.0e-3, weight_decay: 1.0e-5, schedule: constant, best_by: accuracy}
  bilstm-uniform: {<<: *bilstm, attention: uniform, explain: false}
  distilbert: &distilbert
    checkpoint: distilbert/distilbert-base-uncased
    train: {epochs: 40, patience: 5, batch_size: 64, learning_rate: 1.0e-5, pair_learning_rate: 2.0e-5, schedule: constant, best_by: accuracy}
  distilbert-uniform: {<<: *distilbert, attention: uniform, explain: false}
methods:
  attention: {models: [bilstm]}
  attention_rollout: {}
  attention_flow: {datasets: [sst2, snli, mnli, quora], max_tokens: 256}
  lime: {samples: 1000, sampler: bernoulli, kernel: embedding, layer: block, filler: pad, mask_special: true}
  int_grad_x_input: &paper {output: probability, layer: block, baseline: pad, mask_special: true}
  deeplift: *paper
  grad_shap: *paper
  deep_shap: {output: probability, layer: block, mask_special: true} # with real baselines, unlike the paper's
explain: {instances: 500, target: predicted}
analysis: {absolute: true, special: true}
