"""What is predicted and permuted. Each kind of question is one module."""
