# BERT-tiny: under ten minutes on two cores. It names no task, so it fits any tasks file.
# For more or less time, change search.trials or trial.steps.
tasks: tasks/hub.yaml
search: {trials: 6, keep: 4, seed: 0, grace: 0.5, reduction: 3}
ensemble: {method: greedy, per_task: true}
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: 4000
  evaluations: 2
  batch_size: 32
  lr: {log: [3e-4, 6e-4]}
  warmup: {uniform: [0.03, 0.1]}
  dropout: 0
  sampling: {choice: [annealed, round_robin]}
  scheduler: {choice: [linear, cosine]}
  each_task:
    pair_order: both
    head: {choice: [linear, dense]}
    pooling: {choice: [cls], rarely: [mean]} # cls trains half as fast again
    regression_loss: {choice: [mse, smooth_l1]}
    extra_data: {choice: [true, false]}
    extra_until: {uniform: [0.6, 0.9]}
    weight: {uniform: [0.7, 1.5]}
# Annealed sampling favours the largest task, and round robin the smallest. An ensemble needs both.
first_trials:
  - {lr: 5e-4, warmup: 0.05, each_task: {head: linear, pooling: cls, extra_data: true, extra_until: 0.85}}
  - {lr: 5e-4, warmup: 0.05, each_task: {head: linear, pooling: cls}}
  - {lr: 4e-4, warmup: 0.05, sampling: round_robin, each_task: {head: linear, extra_data: true, extra_until: 0.7}}
