# Tang, table 1: a frozen or a tuned encoder, pooling and dropout.
# Only sentiment is trained, as in the paper. The other tasks get the baseline's score, or that of a cosine.
tasks: ../tasks/cs224n.yaml
search: {seeds: 3, keep: 3}
trial:
  encoder: google-bert/bert-base-uncased
  epochs: 10
  evaluations: 5
  batch_size: 32
  lr: 1e-5
  scheduler: constant
  dropout: 0.3
  each_task: {pair: siamese, head: linear, pooling: mean}
  task:
    paraphrase: {weight: 0, features: uv_diff}
    similarity: {weight: 0, features: cosine}
rows:
  frozen, cls: {frozen: true, lr: 1e-3, task: {sentiment: {pooling: cls}}}
  frozen, mean, dropout 0.3: {frozen: true, lr: 1e-3}
  frozen, mean, dropout 0.1: {frozen: true, lr: 1e-3, dropout: 0.1}
  full, mean, dropout 0.3: {}
  full, mean, dropout 0.1: {dropout: 0.1}
