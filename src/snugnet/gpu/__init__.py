"""From a graph to fused GPU kernels in one planned arena."""
