"""Finding the channels of an int8 network that never change, and leaving them out."""
