"""The simulations behind docs/validation.md. `make validate` runs them in full."""
