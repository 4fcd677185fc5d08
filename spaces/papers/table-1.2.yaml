# Ning and Burton, table 2: each task's head, and the shared PAL.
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
  dense: {}
  lstm, attention, attention: {each_task: {head: attention}, task: {sentiment: {head: lstm}}}
  attention: {each_task: {head: attention}}
  shared pal, attention: {adapter: pal, each_task: {head: attention}}
  # Not in the paper, which cites this form.
  task pals, dense: {adapter: task_pal}
