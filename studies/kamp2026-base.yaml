# Kamp et al. on two CPU cores: their two models, with a shortened training and the gradient methods.
results: ../results/kamp2026-base
seeds: [0, 1, 2]
datasets:
  noun-det-period:
    kind: table
    sizes: {train: 400, validation: 40, test: 300}
    train:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/noun_det_punct/train.json
      sha256: 9643b960cf5d5541270fb3e05dcca5965984c81ec46c9d027bef8b42ec77548f
    validation:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/noun_det_punct/dev.json
      sha256: 754c7da41405690bbb814afad704e72f467ab837629d285d387418c5bebf42d6
    test:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/noun_det_punct/test.json
      sha256: 576b4297cd11cc76be094df6ce59d8d57f0f978fb33b462e2cb79d7ca907cb86
  period-comma:
    kind: table
    sizes: {train: 400, validation: 40, test: 300}
    train:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/punct_comma_random/train.json
      sha256: dfc0b763987d520895f7dfca2554ce5e48fae35727e9bc7513d1a87911efc88a
    validation:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/punct_comma_random/dev.json
      sha256: d6046ae8341eb6793fd94971e1d525ba957eded17e568c69536cb69410aa0458
    test:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/punct_comma_random/test.json
      sha256: beafc031fd73b53f598da25e73d377daa3780c206a39e5a92b673b26c27c1dba
  unique-punctuation:
    kind: table
    sizes: {train: 400, validation: 40, test: 300}
    train:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/unique_punctuation_marks_random/train.json
      sha256: f1a5d39f5bfb840c4057b3ab0c344aac3bf04b2a3f53b5b1848848bde49895c3
    validation:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/unique_punctuation_marks_random/dev.json
      sha256: 658338a12f802456a2b5aa666e8051e150fe43ac819032aa67172ed523813321
    test:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/toy_data/unique_punctuation_marks_random/test.json
      sha256: d17027c3106a5644ad04f40818b37bfcaf970cc8572f9eed38b63821754d5974
models:
  bert:
    checkpoint: google-bert/bert-base-uncased
    train: &short {epochs: 1, learning_rate: 5.0e-6, weight_decay: 0.01, batch_size: 8, warmup_steps: 2}
  modernbert:
    checkpoint: answerdotai/ModernBERT-base
    train: *short
methods:
  vanilla_grad: {}
  grad_x_input: {}
  int_grad: {reduce: sum, instances: 48} # as published; it fails the numerical_noise check
  int_grad_x_input: {instances: 48}
explain: {instances: 300, target: gold}
analysis:
  js_base: e
  baseline: uniform
  faithfulness: {instances: 0}
compute: {threads: 1}
