# yaml-language-server: $schema=workflow/schemas/config.schema.json
# The default study: a small pretrained BERT, in minutes on a laptop.
# Paths are relative to this file. docs/configuration.md lists every key.
results: results
seeds: [0, 1, 2]

datasets:
  period-comma: # random labels, so any favoured position or mark is bias
    kind: artificial
    preset: period-comma
    sizes: {train: 2000, validation: 200, test: 1000}
  causal: # three sentences in all six orders, so a favoured sentence position is bias
    kind: triples
    sentences: data/causal/sentences.csv # model-written and model-labelled
    sizes: {train: 1800, validation: 120, test: 600}
    instances: 72

models:
  bert-tiny:
    checkpoint: google/bert_uncased_L-2_H-128_A-2
    train: {epochs: 2, learning_rate: 2.0e-4}

methods:
  partition_shap: {}
  lime: {samples: 500}
  vanilla_grad: {}
  grad_x_input: {}
  int_grad: {}
  int_grad_x_input: {}

explain: {instances: 100, target: predicted}
analysis: {top_k: 1, js_base: 2, sanity: 4}
