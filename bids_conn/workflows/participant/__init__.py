"""The participant level: from preprocessed data to stored connectomes and a page of checks."""
