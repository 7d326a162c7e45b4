"""Packs buffers into one arena. It knows only numbers: no names, pools or files."""
