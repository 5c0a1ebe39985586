"""From tables to words, figures, the papers' tables and the HTML page. Nothing here imports torch."""
