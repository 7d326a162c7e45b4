"""Float32 filters. Helium fuses each multiply with its add, and takes subnormal numbers as zero."""
