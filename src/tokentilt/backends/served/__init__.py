"""Models behind a server: by their first token, by their whole replies, or by scoring an answer."""
