"""Reasoning about integers: polynomials, what is known of them, and simpler forms."""
