"""What is asked of a study. Each kind of question reads its target in one module."""
