"""What runs a model: a local network, a function or a server."""
