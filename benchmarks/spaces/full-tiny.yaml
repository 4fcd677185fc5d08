# The dimensions of spaces/full.yaml that apply to one task of single texts, with BERT-tiny and ten times the rates.
tasks: none
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: 160
  evaluations: 4
  batch_size: {choice: [16, 32]}
  lr: {log: [1e-4, 1e-3]}
  head_lr_factor: {log: [1, 10]}
  frozen: {choice: [false], rarely: {true: {lr: 1e-2}}}
  layer_decay: {uniform: [0.85, 1]}
  freeze_layers: {choice: [0, 2]}
  warmup: {uniform: [0.02, 0.15]}
  weight_decay: {log: [1e-3, 1e-1]}
  dropout: {uniform: [0.05, 0.2]}
  rdrop: {choice: [0, 1]}
  averaging: {choice: [0, 0.05]}
  scheduler: {choice: [linear, cosine, linear_cosine_exp], rarely: [constant]}
  adapter:
    choice:
      none: {}
      pal: {size: {choice: [132, 204]}}
      task_pal: {size: 204}
  each_task:
    head: {choice: [linear, dense, attention, lstm], rarely: [cnn, lstm_cnn]}
    pooling: {choice: [cls, mean, layer_mean, pooler]}
    regression_loss: {choice: [mse, smooth_l1, l1]}
    label_smoothing: {uniform: [0, 0.1]}
    class_balance: {choice: [0], rarely: [0.5]}
    top_layers: {choice: [0, 1, 2]}
    weight: {uniform: [0.5, 2]}
