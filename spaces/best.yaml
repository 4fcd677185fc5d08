# RoBERTa-base and RoBERTa-large on the CS224N files. docs/results.md has the commands and the scores.
# No row trains every task, so the ensemble takes each task's own best trials.
tasks: tasks/cs224n.yaml
search: {keep: 8, checkpoint_seconds: 300, baselines: false}
ensemble: {method: mean, per_task: true}
trial:
  encoder: FacebookAI/roberta-base
  evaluations: 1
  lr: 4e-5
  head_lr_factor: 5
  freeze_layers: 4
  warmup: 0.08
  seed: 0
  dropout: 0.05
  each_task: {head: linear, pair_order: both, weight: 0} # unless the row trains it
rows:
  sentiment:
    steps: 1200
    task: {sentiment: {weight: 1, class_loss: ordinal, extra_data: true, extra_until: 0.72}}
  similarity:
    steps: 500
    lr: 6e-5
    task: {similarity: {weight: 1, extra_data: true, extra_until: 0.35}}
  paraphrase:
    steps: 2300
    lr: 6e-5
    dropout: 0
    task: {paraphrase: {weight: 1, pooling: cls, pair_order: shuffled}} # scoring its dev once takes minutes
  large sentiment:
    encoder: FacebookAI/roberta-large
    steps: 1000
    lr: 2e-5
    freeze_layers: 9
    dropout: 0
    task: {sentiment: {weight: 1, class_loss: ordinal, extra_data: true, extra_until: 0.67}}
  large similarity:
    encoder: FacebookAI/roberta-large
    steps: 800
    batch_size: 16
    lr: 2.5e-5
    freeze_layers: 9
    dropout: 0
    task: {similarity: {weight: 1}}
