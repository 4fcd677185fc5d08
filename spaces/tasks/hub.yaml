# SST-5, Quora Question Pairs and the STS Benchmark from the Hugging Face Hub.
# These are the official splits, so their scores don't compare with those on the CS224N files.
sentiment:
  type: classification
  text: text
  label: label
  train: hf://datasets/SetFit/sst5/train.jsonl
  dev: hf://datasets/SetFit/sst5/dev.jsonl
  test: hf://datasets/SetFit/sst5/test.jsonl
paraphrase:
  type: classification
  text: [question1, question2]
  symmetric: true
  label: label
  train: hf://datasets/nyu-mll/glue/qqp/train-00000-of-00001.parquet
  dev: hf://datasets/nyu-mll/glue/qqp/validation-00000-of-00001.parquet
similarity:
  type: regression
  text: [sentence1, sentence2]
  symmetric: true
  label: label
  train: hf://datasets/nyu-mll/glue/stsb/train-00000-of-00001.parquet
  dev: hf://datasets/nyu-mll/glue/stsb/validation-00000-of-00001.parquet
