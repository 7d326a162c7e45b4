"""What snugnet tells about a build: as data, and on the terminal."""
