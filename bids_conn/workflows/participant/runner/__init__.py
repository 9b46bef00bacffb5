"""Run jobs with nipype, and record what became of each."""
