# Meta-trains on SST-5. Kindle is the meta-test: it is never trained on, and never used to choose.
# Give --data-dir the folder that holds cs224n/, sst-phrases/ and kindle/.
sentiment:
  type: classification
  text: sentence
  label: sentiment
  train: cs224n/ids-sst-train.csv
  dev: cs224n/ids-sst-dev.csv
  test: kindle/kindle-reviews.csv
  episodes: {ways: 5, shots: 5, queries: 10, count: 600, test_text: reviewText, test_label: rating, max_test_rows: 1500}
  extra: # a second source of episodes, for trials that set extra_data
    phrases: {train: sst-phrases/train.txt, format: trees, min_words: 4}
