"""Names that would break out of wherever they were pasted."""

HOSTILE = (
    "-a*/b/*\"'c\\\n#error x??/\n\r\x1b[31m\x9b\x7f\u202e\u2028"
    "</script></title><!--&{{7*7}}${x}$(y);%s[bold] é語\\"
)


def is_plain(text):
    """Nothing in it steers a terminal, or reorders what a reader sees."""
    return text.replace("\n", "").isprintable()
