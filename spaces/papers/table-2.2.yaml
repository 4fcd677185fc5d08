# Tang, table 2: the features of a pair, on a frozen encoder.
# Only sentiment is trained, as in the paper. The other tasks get the baseline's score, or that of a cosine.
tasks: ../tasks/cs224n.yaml
search: {seeds: 3, keep: 3}
trial:
  encoder: google-bert/bert-base-uncased
  epochs: 10
  evaluations: 5
  batch_size: 32
  lr: 1e-3
  frozen: true
  scheduler: constant
  dropout: 0.3
  each_task: {pair: siamese, head: linear, pooling: mean}
  task:
    paraphrase: {weight: 0, features: uv_diff}
    similarity: {weight: 0, features: cosine}
rows:
  uv_diff, cosine: {}
  sum, product: {task: {paraphrase: {features: sum}, similarity: {features: product}}}
  uv, cosine: {task: {paraphrase: {features: uv}}}
  # Not in the paper: the same heads, trained.
  uv_diff, cosine, trained: {each_task: {weight: 1}}
  sum, product, trained: {each_task: {weight: 1}, task: {paraphrase: {features: sum}, similarity: {features: product}}}
