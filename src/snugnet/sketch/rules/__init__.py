"""What each operator of a sketch accepts, and the nodes that it becomes."""
