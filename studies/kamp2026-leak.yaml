# The causal task of Kamp et al. on a small BERT: triples of the authors' sentences, with and without
# sentences shared between training and test. The published splits share all of them.
results: ../results/kamp2026-leak
seeds: [0, 1, 2]
datasets:
  causal-apart: &triples
    kind: triples
    sentences:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/causal_data/exp1/train.json
      sha256: 013795390fe7b6e3c6572478bdd594af7f330b38ae9feaa4a8bc8b08411217b4
    sentence_bounds:
      url: https://raw.githubusercontent.com/jbkamp/repo-PosLex-Bias/92be574d3a1cf98cac42bf169988c7fc16268321/causal_data/exp1/train_sentence_bounds.json
      sha256: 414e9b8ce9db92da2481f92b601a13aa35fa28cbba69a2b6f8e758cf7dbd2901
  causal-shared: {<<: *triples, share_sentences: true}
models:
  bert-tiny:
    checkpoint: google/bert_uncased_L-2_H-128_A-2
    train: {epochs: 2, learning_rate: 1.0e-4, weight_decay: 0.01, batch_size: 32, warmup_steps: 20}
methods: [vanilla_grad, grad_x_input]
explain: {instances: 600, target: gold}
analysis:
  js_base: e
  baseline: uniform
  faithfulness: {instances: 0}
