"""From a camera's bytes to a network's input, computing only the pixels that are read."""
