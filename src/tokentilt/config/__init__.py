"""The schema of a study file. docs/configuration.md is generated from it."""
