"""Classifiers: loading, tokenising, training, and the variants that serve as controls."""
