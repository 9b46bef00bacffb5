"""What bids-conn writes and reads back: matrices, records, results and models."""
