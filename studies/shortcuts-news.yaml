# shortcuts.yaml on the Causal News Corpus, which had no part in shaping the rule behind the advice.
results: ../results/shortcuts-news
seeds: [6, 7, 8]
datasets:
  token: &news
    kind: table
    train:
      url: https://raw.githubusercontent.com/tanfiona/CausalNewsCorpus/4796c7e89d9b346f8e1280dac441dacde2be6b86/data/V2/train_subtask1.csv
      sha256: 6e865e3eb2d25b20ce682f905b325142957ed8e0aa9f20edabaf35359a8f5097
    test:
      url: https://raw.githubusercontent.com/tanfiona/CausalNewsCorpus/4796c7e89d9b346f8e1280dac441dacde2be6b86/data/V2/dev_subtask1.csv
      sha256: ada6a1422c4fff3bc12927a45f63b3c41d8ae56051613f75309a0e52bf1dc9a5
    text: text
    label: label
    max_words: 24
    sizes: {train: 1000, validation: 40}
    shortcut: {kind: token, copies: 3}
  context: {<<: *news, shortcut: {kind: context, copies: 3}}
  ordered-pair: {<<: *news, shortcut: {kind: ordered_pair, copies: 3}}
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
