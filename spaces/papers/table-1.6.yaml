# Ning and Burton, table 6: more training data.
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
  default data: {}
  with phrases and sick: {each_task: {extra_data: true}}
