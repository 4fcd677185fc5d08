# BERT-base on the CS224N files, sized for CPUs. docs/results.md has the commands and the scores.
# One long trial learns all three tasks. Two short ones add members for the two small tasks.
tasks: tasks/cs224n.yaml
search: {trials: 3, keep: 8, seed: 0, early_stopping: false}
resources: {cpus_per_trial: 1}
trial:
  encoder: google-bert/bert-base-uncased
  steps: {choice: [750, 2800]}
  evaluations: 1 # scoring Quora's dev file costs as much as 200 steps
  lr: {log: [5e-5, 1.5e-4]}
  head_lr_factor: 5
  layer_decay: 0.9
  freeze_layers: {choice: [2, 4]}
  dropout: {choice: [0, 0.1]}
  each_task:
    head: linear
    pooling: {choice: [mean, cls]}
    class_loss: {choice: [cross_entropy, ordinal]}
  task:
    paraphrase: {pooling: cls, weight: {choice: [0, 1]}}
first_trials:
  - {steps: 2800, lr: 1e-4, freeze_layers: 4, dropout: 0}
  - {steps: 750, lr: 1e-4, freeze_layers: 4, dropout: 0, task: {paraphrase: {weight: 0}}}
  - {steps: 750, lr: 1e-4, freeze_layers: 4, dropout: 0, task: {paraphrase: {weight: 0}, sentiment: {class_loss: ordinal}}}
