"""Measuring a word or a phrase: finding it from attributions, and confirming it by experiment."""
