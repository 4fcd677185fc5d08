# BERT-base and RoBERTa-base over every method, sized for a cluster of GPUs. Without one, start with quick.yaml.
# Options under `rarely` are known to lose on these tasks. They share 3% of their key's draws.
tasks: tasks/hub.yaml
search: {trials: 64, keep: 8, seed: 0, sampler: gp, portfolio: true}
resources: {gpus_per_trial: auto}
trial:
  encoder: {choice: [google-bert/bert-base-uncased, FacebookAI/roberta-base]} # only BERT compares with the papers
  steps: 12000
  evaluations: 8
  batch_size: {choice: [16, 32]}
  lr: {log: [1e-5, 1e-4]}
  head_lr_factor: {log: [1, 10]}
  frozen: {choice: [false], rarely: {true: {lr: 1e-3}}}
  layer_decay: {uniform: [0.85, 1]}
  freeze_layers: {choice: [0, 2]}
  warmup: {uniform: [0.02, 0.15]}
  weight_decay: {log: [1e-3, 1e-1]}
  momentum: 0.9 # less suits short runs
  dropout: {uniform: [0.05, 0.2]}
  rdrop: {choice: [0, 1]}
  averaging: {choice: [0, 0.05]}
  sampling: {choice: [annealed, round_robin, all], rarely: [proportional]}
  loss_weighting: {choice: [fixed, uncertainty]}
  scheduler: {choice: [linear, cosine, linear_cosine_exp], rarely: [constant]}
  adapter:
    choice:
      none: {}
      pal: {size: {choice: [132, 204]}}
      task_pal: {size: 204}
  each_task:
    pair: {choice: [joint], rarely: [siamese, concat, separate, three_stream]}
    pair_order: {choice: [both, shuffled], rarely: [given]}
    head: {choice: [linear, dense, attention, lstm], rarely: [cnn, lstm_cnn]}
    features: {choice: [uv_diff, cosine], rarely: [uv, sum, product]}
    pooling: {choice: [cls, mean, layer_mean, pooler]}
    regression_loss: {choice: [mse, smooth_l1, l1], rarely: [cosine_embedding]}
    class_loss: {choice: [cross_entropy, ordinal]}
    label_smoothing: {uniform: [0, 0.1]}
    class_balance: {choice: [0], rarely: [0.5]}
    ranking_weight: {choice: [0, 0.2]}
    top_layers: {choice: [0, 1, 2]}
    extra_data: {choice: [false, true]}
    extra_until: {choice: [0.85, 0.7, 1]}
    weight: {uniform: [0.5, 2]}
# Keys left out here take their defaults: joint pairs, dense heads, mean pooling, annealed sampling.
first_trials:
  - {encoder: google-bert/bert-base-uncased, lr: 3e-5, each_task: {pair_order: both}}
  - encoder: FacebookAI/roberta-base # what won in best.yaml, at a rate for longer runs
    lr: 3e-5
    head_lr_factor: 5
    sampling: round_robin
    each_task: {pair_order: both, class_loss: ordinal, extra_data: true, extra_until: 0.7}
  - encoder: FacebookAI/roberta-base
    lr: 5e-5
    scheduler: cosine
    each_task: {pair_order: both, pooling: cls, extra_data: true, extra_until: 0.85}
  - encoder: google-bert/bert-base-uncased
    lr: 2e-5
    adapter: pal
    weight_decay: 3e-2
    each_task: {pair_order: shuffled, head: attention}
