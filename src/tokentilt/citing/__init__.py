"""`cite`: finding the sources that an answer rests on, by removing them until the answer changes."""
