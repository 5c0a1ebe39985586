"""From attribution rows to numbers: pure functions that never import torch."""
