# BERT-tiny: about ten minutes on two cores. It names no task, so it fits any tasks file.
# For more or less time, change trial.steps.
tasks: tasks/hub.yaml
search: {trials: 8, keep: 4, seed: 0, grace: 0.33, reduction: 3}
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: 1600
  evaluations: 3
  batch_size: 32
  lr: {log: [2e-4, 6e-4]}
  warmup: {uniform: [0.03, 0.15]}
  dropout: {choice: [0, 0.1]}
  sampling: {choice: [annealed, round_robin]}
  scheduler: {choice: [linear, cosine]}
  adapter:
    choice:
      none: {}
      pal: {size: 48}
  each_task:
    head: {choice: [linear, dense, attention]}
    pooling: {choice: [mean, layer_mean, cls]}
    regression_loss: {choice: [mse, smooth_l1]}
    weight: {uniform: [0.7, 1.5]}
first_trials:
  - {lr: 3e-4, dropout: 0, each_task: {head: linear}}
  - {lr: 3e-4, dropout: 0, sampling: round_robin, each_task: {head: linear}}
  - {lr: 4e-4, dropout: 0, each_task: {head: attention}}
