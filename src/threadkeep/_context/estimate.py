"""The built-in token estimate, which errs on the safe side."""

_ASCII = bytes(range(128))


def text_tokens(text: str) -> int:
    """Estimate how many tokens `text` takes."""
    data = text.encode("utf-8", "surrogatepass")
    wide = len(data.translate(None, _ASCII))
    return (len(data) - wide + 2) // 3 + wide
