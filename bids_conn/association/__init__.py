"""Features against a design, for every resample: statistics, effect sizes and their summaries."""
