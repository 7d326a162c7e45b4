"""The program with which a board answers `snugnet check --port` and `snugnet profile --port`."""
