# BERT-base on the CS224N files, sized for CPUs. docs/results.md has the commands and the scores.
# Each row trains one task, so combine them with --per-task. `--trials 3` runs only the short rows.
tasks: tasks/cs224n.yaml
search: {keep: 12, seed: 0}
resources: {cpus_per_trial: 1}
trial:
  encoder: google-bert/bert-base-uncased
  evaluations: 1
  batch_size: 16
  lr: 6e-5
  head_lr_factor: 5
  freeze_layers: 4
  warmup: 0.08
  dropout: 0
  each_task: {head: linear, pooling: cls, weight: 0, max_layers: 1} # unless the row trains it
rows:
  short paraphrase:
    steps: 600
    batch_size: 32
    lr: 1.5e-4
    freeze_layers: 1
    task: {paraphrase: {weight: 1, max_layers: 4}}
  short sentiment:
    steps: 400
    task: {sentiment: {weight: 1, max_layers: 10, class_loss: ordinal}}
  short similarity:
    steps: 300
    lr: 8e-5
    task: {similarity: {weight: 1, max_layers: 10, pooling: mean}}
  paraphrase:
    steps: 1200
    batch_size: 32
    lr: 1e-4
    freeze_layers: 2
    task: {paraphrase: {weight: 1, max_layers: 8}}
  sentiment:
    steps: 1000
    batch_size: 32
    task: {sentiment: {weight: 1, max_layers: 12, class_loss: ordinal, extra_data: true}}
  similarity:
    steps: 756
    dropout: 0.1
    task: {similarity: {weight: 1, max_layers: 12, pooling: mean}}
