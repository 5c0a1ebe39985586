"""Backends for Hugging Face networks, whose embeddings, gradients and attention are within reach."""
