# Proto BERT: meta-trains a prototypical network on SST-5 episodes. See docs/few-shot.md.
tasks: tasks/proto.yaml
search: {trials: 24, keep: 4, seed: 0}
trial:
  encoder: google-bert/bert-base-uncased
  steps: 550
  evaluations: 4
  max_length: 256 # reviews are far longer than SST's sentences
  batch_size: 25 # the queries of an episode
  lr: {log: [2e-5, 1e-4]}
  head_lr_factor: {log: [1, 10]}
  freeze_layers: {choice: [0, 2, 4]}
  scheduler: {choice: [linear, cosine]}
  warmup: {uniform: [0.03, 0.15]}
  weight_decay: {log: [1e-3, 1e-1]}
  dropout: {choice: [0, 0.1]}
  each_task:
    head: {choice: [linear, dense, lstm]}
    pooling: {choice: [mean, cls, layer_mean]}
    projection_size: {choice: [4, 16, 64]}
    shots: {choice: [2, 3, 5]}
    extra_data: {choice: [false, true]}
    distance:
      choice:
        squared_euclidean: {temperature: {log: [0.3, 10]}}
        euclidean: {temperature: {log: [0.3, 3]}}
        cosine: {temperature: {log: [0.05, 0.5]}}
first_trials: # chosen with BERT-tiny, at a learning rate for BERT-base
  - lr: 6e-5
    head_lr_factor: 5
    freeze_layers: 4
    scheduler: linear
    warmup: 0.08
    weight_decay: 0.01
    dropout: 0
    each_task:
      {head: dense, pooling: cls, projection_size: 64, distance: cosine, temperature: 0.2, shots: 3, extra_data: true}
