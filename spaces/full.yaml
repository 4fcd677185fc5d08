# BERT-base over every dimension, sized for a cluster of GPUs. Without one, start with quick.yaml.
tasks: tasks/hub.yaml
search: {trials: 64, keep: 8, seed: 0}
resources: {gpus_per_trial: auto}
trial:
  encoder: google-bert/bert-base-uncased
  steps: 12000
  evaluations: 8
  batch_size: {choice: [16, 32]}
  lr: {log: [1e-5, 1e-4]}
  warmup: {uniform: [0.02, 0.15]}
  weight_decay: {log: [1e-3, 1e-1]}
  dropout: {uniform: [0.05, 0.2]}
  sampling: {choice: [annealed, proportional, round_robin, all]}
  scheduler: {choice: [constant, linear, cosine, linear_cosine_exp]}
  adapter:
    choice:
      none: {}
      pal: {size: {choice: [132, 204]}}
  each_task:
    pair: {choice: [joint, siamese]}
    head: {choice: [dense, attention, lstm]}
    pooling: {choice: [cls, mean, layer_mean, pooler]}
    regression_loss: {choice: [mse, l1, smooth_l1, cosine_embedding]}
    weight: {uniform: [0.5, 2]}
# Keys left out here take their defaults: joint pairs, dense heads, mean pooling, annealed sampling.
first_trials:
  - {lr: 3e-5}
  - {lr: 5e-5, scheduler: cosine, each_task: {pooling: cls}}
  - {lr: 2e-5, adapter: pal, weight_decay: 3e-2, each_task: {head: attention}}
