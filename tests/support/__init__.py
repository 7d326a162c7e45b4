"""What the tests share: models made in code, the reference, and ways to build and run."""
