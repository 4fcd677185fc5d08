# BERT-base, the papers' encoder, on the CS224N files, sized for two cores with bf16. docs/results.md has the commands and the scores.
# No row trains every task, so each task gets its own members.
tasks: tasks/cs224n.yaml
search: {keep: 12, seed: 0, checkpoint_seconds: 1200}
resources: {cpus_per_trial: 1}
trial:
  encoder: google-bert/bert-base-uncased
  evaluations: 1
  lr: 7e-5
  head_lr_factor: 5
  freeze_layers: 4
  warmup: 0.08
  dropout: 0
  each_task: {head: linear, pooling: cls, weight: 0, max_layers: 1} # unless the row trains it
rows:
  both pair tasks:
    steps: 3000
    lr: 1.2e-4
    freeze_layers: 3
    task:
      paraphrase: {weight: 1, max_layers: 8}
      similarity: {weight: 1, max_layers: 8, pooling: mean}
  sentiment:
    steps: 534
    task: {sentiment: {weight: 1, max_layers: 12, class_loss: ordinal}}
  similarity:
    steps: 480
    lr: 1e-4
    task: {similarity: {weight: 1, max_layers: 12, pooling: mean}}
  sentiment with phrases:
    steps: 650
    batch_size: 64
    seed: 1
    task: {sentiment: {weight: 1, max_layers: 12, class_loss: ordinal, extra_data: true, pooling: mean}}
