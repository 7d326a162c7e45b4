"""Questions about a function: is it well formed, what does it touch, does it stay in bounds."""
