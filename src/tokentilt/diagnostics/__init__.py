"""The tests of the model itself. Summaries, pages, JSON and gates all read the one table that they fill."""
