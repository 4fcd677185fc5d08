# BERT-tiny on the CS224N files, for a search of 30 minutes. docs/results.md has the commands and the scores.
tasks: tasks/cs224n.yaml
search: {trials: 8, keep: 8, seed: 0, grace: 0.33, reduction: 2}
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: 7500
  evaluations: 3
  lr: {log: [2e-4, 6e-4]}
  warmup: 0.05
  dropout: {choice: [0, 0.1]}
  sampling: {choice: [annealed, round_robin]}
  scheduler: {choice: [linear, cosine]}
  each_task:
    head: {choice: [linear, dense]}
    pooling: {choice: [mean, layer_mean]}
    extra_data: {choice: [false, true]}
  task:
    sentiment: {extra_data: true}
first_trials:
  - {lr: 4e-4, dropout: 0, each_task: {head: linear}}
  - {lr: 5e-4, dropout: 0.1, each_task: {head: linear}}
  - {lr: 4e-4, dropout: 0, sampling: round_robin, task: {similarity: {extra_data: true}}}
