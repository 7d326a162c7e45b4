"""The parts of the Builder, one for each family of frames."""
