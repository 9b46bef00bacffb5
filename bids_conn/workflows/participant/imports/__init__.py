"""Series and matrices that a template names."""
