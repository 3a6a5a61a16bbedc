"""Keeps text from users' programs and files from acting on a terminal."""


def printable(text: str) -> str:
    """Spell out control characters and unpaired surrogates, so that `text` is one plain line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
