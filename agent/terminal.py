"""Text from users and devices, made safe to print."""


def printable(text: str) -> str:
    """`text` with every control character escaped, so that a terminal shows it and never obeys it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(ord(char)) for char in text)


def _escaped(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
