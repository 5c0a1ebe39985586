"""What is explained of a model's output: a class, a class against a foil, a score or an answer."""
