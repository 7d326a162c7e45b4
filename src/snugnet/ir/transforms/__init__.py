"""Changes that users make to a function. Each gives a new function, and verifies it."""
