# Which method finds the passage behind an answer? scripts/question_sets.py writes the table beside this file.
results: ../../results/answers-xquad
seeds: [0]
datasets:
  xquad: {kind: table, test: xquad.jsonl, shuffle: words}
models:
  flan-t5-small:
    checkpoint: google/flan-t5-small
    prompt: "Context:\n{text}\n\nQuestion: {question}\nAnswer in one short sentence."
    generate: true
    max_new_tokens: 32
    max_length: 1024
    support: support
methods:
  exact_shap: {}
  greedy: {}
  occlusion: {}
  word_overlap: {}
  attention: {layers: all}
  vanilla_grad: {}
  grad_x_input: {}
  random: {}
explain: {unit: passage, instances: 40, stability: 0}
analysis: {faithfulness: {instances: 40}}
