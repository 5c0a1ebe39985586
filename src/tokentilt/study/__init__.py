"""Studies: the jobs that a study file implies, and what each of them does."""
