# Ning and Burton, table 3: Siamese networks.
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
  each_task: {pair: siamese, pooling: mean, head: lstm}
rows:
  pooled: {each_task: {head: dense}}
  one lstm: {}
  one lstm, concatenated: {each_task: {pair: concat}}
  one lstm, joint: {each_task: {pair: joint}} # the other reading of "concatenated"
  two lstms: {each_task: {pair: separate}}
  three lstms: {each_task: {pair: three_stream}}
