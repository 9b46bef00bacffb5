"""Series and matrices that other programs wrote, and which row is which node."""
