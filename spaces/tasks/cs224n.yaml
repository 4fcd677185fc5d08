# The files of Stanford's CS224N default project. Give --data-dir the folder that holds cs224n/.
sentiment:
  type: classification
  text: sentence
  label: sentiment
  train: cs224n/ids-sst-train.csv
  dev: cs224n/ids-sst-dev.csv
  test: cs224n/ids-sst-test-student.csv
  extra: # read only by a space that sets extra_data
    phrases: {train: sst-phrases/train.txt, format: trees}
paraphrase:
  type: classification
  text: [sentence1, sentence2]
  symmetric: true
  label: is_duplicate
  train: cs224n/quora-train.csv
  dev: cs224n/quora-dev.csv
  test: cs224n/quora-test-student.csv
similarity:
  type: regression
  text: [sentence1, sentence2]
  symmetric: true
  label: similarity
  train: cs224n/sts-train.csv
  dev: cs224n/sts-dev.csv
  test: cs224n/sts-test-student.csv
  extra: # SICK's licence, CC BY-NC-SA 3.0, rules out commercial use
    sick:
      train: sick/SICK_*.txt
      text: [sentence_A, sentence_B]
      label: relatedness_score
      label_range: [1, 5]
      overlap: text # SICK rewords some of the STS Benchmark's pairs
