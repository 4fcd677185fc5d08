"""The released import path of `FewShotClassifier`."""

from model.fewshot.classifier import FewShotClassifier

__all__ = ["FewShotClassifier"]
