"""Several scores in one run, under one correction."""
