"""The graph of operators and tensors that every importer produces."""
