# BERT-tiny on the CS224N files, for a search of 30 minutes. docs/measurements.md has the commands and the scores.
# Quora gains from a long trial, and the two small tasks from short ones that give each task the same share of steps.
tasks: tasks/cs224n.yaml
search: {trials: 6, keep: 8, seed: 0, early_stopping: false}
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: {choice: [2400, 7000]}
  evaluations: 2
  lr: {log: [2e-4, 6e-4]}
  warmup: 0.05
  dropout: {choice: [0, 0.1]}
  sampling: {choice: [round_robin, annealed]}
  each_task:
    head: {choice: [linear, dense, attention]}
    pooling: {choice: [mean, layer_mean]}
    class_loss: {choice: [cross_entropy, ordinal]}
    extra_data: {choice: [false, true]}
  task:
    sentiment: {extra_data: true}
first_trials:
  - {steps: 7000, lr: 4e-4, dropout: 0, sampling: annealed, each_task: {head: linear}}
  - {steps: 2400, lr: 3e-4, dropout: 0, sampling: round_robin, each_task: {head: linear}}
  - {steps: 2400, lr: 4e-4, dropout: 0, sampling: round_robin, task: {similarity: {extra_data: true}}}
  - {steps: 2400, lr: 3e-4, dropout: 0, sampling: round_robin, task: {sentiment: {class_loss: ordinal}}}
  - {steps: 2400, lr: 4e-4, dropout: 0, sampling: round_robin, each_task: {head: attention}}
  - {steps: 2400, lr: 4e-4, dropout: 0.1, sampling: round_robin, each_task: {head: linear, pooling: layer_mean}}
