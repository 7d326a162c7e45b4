"""The reference for a sketch: each operator's own definition, interpreted on whole tensors."""
