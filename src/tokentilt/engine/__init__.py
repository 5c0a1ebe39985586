"""Batched evaluation of masked inputs and of gradients. A method sees nothing else of the model."""
