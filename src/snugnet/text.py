"""Small helpers for text that people read."""


def printable(text: str) -> str:
    """Escape what could move a terminal's cursor or break a line, and keep every script."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def quoted(name: str) -> str:
    """A name from a user's file, ready to stand in a message."""
    return f"'{printable(name)}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(name: str, longest: int = 60) -> str:
    """A quoted name, without the middle of a long one. Converters join dozens into one."""
    half = longest // 2
    return quoted(name if len(name) <= longest else f"{name[:half]}...{name[-half:]}")
