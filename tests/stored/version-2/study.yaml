seeds: [0]
datasets:
  reviews: {kind: table, train: reviews.csv, holdout: 0.3, shuffle: words}
models:
  lstm: {kind: bilstm, embedding_size: 4, hidden_size: 4, train: {epochs: 6, learning_rate: 0.05}}
  words: {kind: function, function: "words.py:predict", classes: [negative, positive]}
methods:
  grad_x_input: {}
  lime: {samples: 40}
explain: {instances: 8, stability: 2}
analysis: {resamples: 100, sanity: 2}
reliance: {candidates: 2, trials: 10}
