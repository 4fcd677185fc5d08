# Ning and Burton, table 5: losses, weights, schedules and pooling. Each row changes one thing from `mse`.
tasks: ../tasks/cs224n.yaml
search: {seeds: 3, keep: 3}
trial:
  encoder: google-bert/bert-base-uncased
  epochs: 5
  evaluations: 5
  batch_size: 32
  lr: 3e-5
  weight_decay: 3e-2
  scheduler: constant
  sampling: all
  each_task: {pair: joint, pooling: cls, head: dense}
rows:
  mse: {} # also the paper's CLS row
  cosine embedding: {task: {similarity: {pair: siamese, regression_loss: cosine_embedding}}} # needs two vectors
  l1: {each_task: {regression_loss: l1}}
  smooth l1: {each_task: {regression_loss: smooth_l1}}
  weights 1, 2, 1: {task: {paraphrase: {weight: 2}}}
  weights 1, 1.5, 1: {task: {paraphrase: {weight: 1.5}}}
  weights 1.5, 1.5, 1: {task: {sentiment: {weight: 1.5}, paraphrase: {weight: 1.5}}}
  linear: {scheduler: linear}
  linear cosine exp: {scheduler: linear_cosine_exp}
  token mean: {each_task: {pooling: mean}}
  layer mean: {each_task: {pooling: layer_mean}} # the other reading of "mean of all hidden states"
  pooler: {each_task: {pooling: pooler}}
