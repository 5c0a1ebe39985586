seeds: [0, 1]
datasets:
  reviews: {kind: table, train: reviews.csv, holdout: 0.2, shuffle: words}
models:
  lstm: {kind: bilstm, embedding_size: 4, hidden_size: 4, train: {epochs: 8, learning_rate: 0.05}}
methods:
  grad_x_input: {}
  lime: {samples: 40}
explain: {instances: 8, stability: 2}
analysis: {resamples: 100, sanity: 2}
