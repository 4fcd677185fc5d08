"""Keeps the released import path of `FewShotClassifier`. The code is in `model.fewshot`."""
