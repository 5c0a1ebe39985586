"""`reliance`: the whole search for phrases, its gate, and its result in words and as a page."""
