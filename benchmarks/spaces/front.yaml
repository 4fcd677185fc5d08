# Score against latency, over three encoders. Give it a tasks file with --tasks.
search: {trials: 12, sampler: tpe, objectives: [score, latency], keep: 1, baselines: false}
resources: {cpus_per_trial: 1, max_concurrent: 1}
trial:
  encoder:
    choice: [google/bert_uncased_L-2_H-128_A-2, sentence-transformers/all-MiniLM-L6-v2, distilbert/distilroberta-base]
  lr: auto
  freeze_layers: 1
  steps: 150
  batch_size: 16
  evaluations: 2
  each_task:
    max_layers: {choice: [3, 6]}
