# CS224N's two sentiment sets. Give --data-dir the folder that holds cs224n/.
sst:
  type: classification
  text: sentence
  label: sentiment
  train: cs224n/ids-sst-train.csv
  dev: cs224n/ids-sst-dev.csv
cfimdb:
  type: classification
  text: sentence
  label: sentiment
  train: cs224n/ids-cfimdb-train.csv
  dev: cs224n/ids-cfimdb-dev.csv
