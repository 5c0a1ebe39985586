# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# Two questions that Kamp et al. leave open: bias in partly trained models, and beyond the top token.
# It is the default study with a longer training. docs/replication.md has what it found.
results: ../results/training-steps
seeds: [0, 1, 2]

datasets:
  period-comma:
    kind: artificial
    preset: period-comma
    sizes: {train: 2000, validation: 200, test: 1000}
  causal:
    kind: triples
    sentences: ../data/causal/sentences.csv # model-written and model-labelled
    sizes: {train: 1800, validation: 120, test: 600}
    instances: 72

models:
  bert-tiny:
    checkpoint: google/bert_uncased_L-2_H-128_A-2
    train: {epochs: 5, learning_rate: 2.0e-4, best_by: last, keep_steps: [0, 50, 200]}

methods:
  partition_shap: {}
  lime: {samples: 500}
  vanilla_grad: {}
  grad_x_input: {}
  int_grad: {}
  int_grad_x_input: {}

explain: {instances: 100, stability: 0}
analysis: {ranks: [[2, 5]], reference: 0}
