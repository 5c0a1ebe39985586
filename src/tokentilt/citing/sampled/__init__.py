"""`cite` on a model that only writes: the search that goes by the rate of an outcome in its replies."""
