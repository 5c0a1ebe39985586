"""How often `cite` finds what an answer rests on, and what that costs. `__main__.py` says how to run it."""
