# Ning and Burton, table 4: CNN heads.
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
  each_task: {pair: siamese}
rows:
  lstm: {each_task: {head: lstm}}
  cnn: {each_task: {head: cnn}}
  lstm, cnn: {each_task: {head: lstm_cnn}}
