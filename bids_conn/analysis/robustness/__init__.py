"""Whether a result holds with other covariates, people, matrices and folds."""
