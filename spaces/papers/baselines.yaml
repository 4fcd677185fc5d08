# Ning and Burton's single-task baselines. Each row trains one task: read that task's column.
tasks: ../tasks/baselines.yaml
search: {seeds: 3, keep: 3}
trial:
  encoder: google-bert/bert-base-uncased
  epochs: 5
  evaluations: 1 # so that the untrained task has no say in which checkpoint is kept
  batch_size: 32
  lr: 3e-5
  max_length: 512
  each_task: {head: linear, pooling: pooler}
rows:
  sst, frozen: {frozen: true, lr: 1e-3, task: {cfimdb: {weight: 0}}}
  sst, tuned: {task: {cfimdb: {weight: 0}}}
  cfimdb, frozen: {frozen: true, lr: 1e-3, batch_size: 8, task: {sst: {weight: 0}}}
  cfimdb, tuned: {batch_size: 8, task: {sst: {weight: 0}}}
