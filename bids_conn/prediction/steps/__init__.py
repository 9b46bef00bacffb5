"""Label-free transforms, fitted on a training fold and saved with the model."""
