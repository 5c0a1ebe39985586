# The same for about 40 sentences, where Shapley values are out of reach. So there is no probe and no reference.
results: ../../results/answers-hotpotqa
seeds: [0]
datasets:
  hotpotqa: {kind: table, test: hotpotqa.jsonl}
models:
  flan-t5-small:
    checkpoint: google/flan-t5-small
    prompt: "Context:\n{text}\n\nQuestion: {question}\nAnswer in one short sentence."
    generate: true
    max_new_tokens: 32
    max_length: 2048
    support: support
methods:
  occlusion: {}
  word_overlap: {}
  attention: {layers: all}
  vanilla_grad: {}
  random: {}
explain: {unit: passage, instances: 12, stability: 0}
analysis: {faithfulness: {instances: 12}, reference: 0}
