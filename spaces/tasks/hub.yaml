# SST-5, Quora Question Pairs and the STS Benchmark from the Hugging Face Hub.
# These are the official splits, so their scores don't compare with those on the CS224N files.
sentiment:
  type: classification
  text: text
  label: label
  train: hf://datasets/SetFit/sst5/train.jsonl
  dev: hf://datasets/SetFit/sst5/dev.jsonl
  test: hf://datasets/SetFit/sst5/test.jsonl
  extra: # read only by a space that sets extra_data
    phrases: # of the training sentences alone
      train: hf://datasets/stanfordnlp/sst@refs%2Fconvert%2Fparquet/ptb/train/0000.parquet
      format: trees
      text: ptb_tree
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
  test: hf://datasets/nyu-mll/glue/stsb/test-00000-of-00001.parquet # has no labels, but keeps its texts out of `extra`
  extra: # SICK's licence, CC BY-NC-SA 3.0, rules out commercial use
    sick:
      train: hf://datasets/mteb/sickr-sts/test.jsonl.gz # all of SICK, despite its name
      label: score
      label_range: [1, 5]
      overlap: text # SICK rewords some of the STS Benchmark's pairs
