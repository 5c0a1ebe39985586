"""Datasets: generated, sampled from sentences, or read from tables and the Hub."""
