"""Cross-validated prediction: folds, label-free steps, targets and intervals."""
