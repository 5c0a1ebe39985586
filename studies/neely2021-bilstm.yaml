# Neely et al. on two CPU cores: the BiLSTM on all five tasks, with word vectors learned from scratch.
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
  imdb: # trains on the development set
    kind: table
    instances: 60
    max_words: 240
    train:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/IMDB/dev.csv
      sha256: c3e18d3bc5465420d3c261128a0128244dbbea7ab27953b80678ef4b6a3b11d9
    test:
      url: https://raw.githubusercontent.com/sfschouten/court-of-xai/6b27ad3e7306cf9463c0c714ca6dfc3ee2561a2d/datasets/IMDB/test.csv
      sha256: aada01c2ec908e3acf9dcb2df397d296192aefa37c99dc9db23625d18289c547
  snli: # trains on the development set
    kind: table
    instances: 150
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
  mnli: # trains on the English development set of XNLI
    kind: table
    instances: 150
    text: sentence1_en
    text_pair: sentence2_en
    train:
      url: https://raw.githubusercontent.com/akhtet/myXNLI/397fce4c163213dc132966ee5692b245b80886d3/output/my/my.genre.dev.tsv
      sha256: 6a60ff42b3bd8223993c504f748504898c556e53ead55a96bc74fadb00d5aa52
    test:
      url: https://raw.githubusercontent.com/akhtet/myXNLI/397fce4c163213dc132966ee5692b245b80886d3/output/my/my.genre.test.tsv
      sha256: ead04036e960d05990e4a9d70cf1d7ecf96d72f4e5d172dc0fcc2dfba0e944f1
  quora: # 20,212 pairs, cut 80/10/10
    kind: table
    instances: 150
    max_words: 199
    train:
      url: https://raw.githubusercontent.com/gpoesia/minbert-default-final-project/7ac8260577fc12a86c7aaf38918056c30054ef39/data/quora-dev.csv
      sha256: bfa3cc954a9ba300ae776a980141de65f622a3c1b97e3fd905d63245bc36d5ad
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
explain: {instances: 500, target: predicted, stability: 4}
analysis: {absolute: true, special: true, faithfulness: {instances: 0}}
compute: {threads: 1}
