# The small sample in ../sample. Its texts are model-written and its labels model-labelled.
sentiment:
  type: classification
  text: text
  label: label
  classes: [very negative, negative, neutral, positive, very positive]
  train: ../sample/sentiment-train.csv
  dev: ../sample/sentiment-dev.csv
paraphrase:
  type: classification
  text: [question1, question2]
  symmetric: true
  label: duplicate
  classes: ["no", "yes"]
  train: ../sample/paraphrase-train.csv
  dev: ../sample/paraphrase-dev.csv
similarity:
  type: regression
  text: [sentence1, sentence2]
  symmetric: true
  label: score
  train: ../sample/similarity-train.csv
  dev: ../sample/similarity-dev.csv
