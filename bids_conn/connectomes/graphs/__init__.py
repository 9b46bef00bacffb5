"""Graph measures of weighted, undirected networks (Rubinov and Sporns 2010)."""
