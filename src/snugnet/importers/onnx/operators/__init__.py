"""The import rules, a family to a file. Each file lists its own in `RULES`."""
