"""The one runner: from a model, texts and methods to stored rows and their tests, resumably."""
