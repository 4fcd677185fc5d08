# A minute or two on any machine, on the sample that ships with the package.
# It shows that the commands work. Scores on so few rows say little.
tasks: tasks/sample.yaml
search: {trials: 6, keep: 3}
trial:
  encoder: google/bert_uncased_L-2_H-128_A-2
  steps: 160
  batch_size: 16
  lr: {log: [2e-4, 1e-3]}
  scheduler: {choice: [linear, cosine]}
  each_task:
    pair: {choice: [joint, siamese]}
    head: {choice: [dense, attention]}
    pooling: {choice: [cls, mean]}
    regression_loss: {choice: [mse, smooth_l1]}
    weight: {uniform: [0.5, 2]}
