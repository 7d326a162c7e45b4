"""A user's IR function on a GPU. Each outermost bound loop becomes a kernel."""
