"""MLIR's brackets, lists and strings."""

import re

STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(rf"{STRING}|->|>= |<= |[<(\[{{}}\])>,]")
_DEPTH = {**dict.fromkeys("<([{", 1), **dict.fromkeys(">)]}", -1)}
_ESCAPES = {b"n": b"\n", b"t": b"\t"}


def after_brackets(text: str, start: int) -> int:
    """Return the position after the bracket that closes the first one from `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token.end() - token.start() == 1 and (step := _DEPTH.get(token[0])):
            depth += step
            if not depth:
                return token.end()
    raise ValueError("a bracket is not closed")


def split(text: str) -> list[str]:
    """Split a list at the commas that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token.end() - token.start() == 1:
            depth += _DEPTH.get(token[0], 0)
            if token[0] == "," and not depth:
                parts.append(text[start : token.start()].strip())
                start = token.end()
    return [*parts, last] if (last := text[start:].strip()) else parts


def entries(text: str) -> dict[str, str]:
    """Return a dictionary's attributes as text, given its inside. A unit attribute is empty."""
    return {name: value for name, _, value in (entry.partition(" = ") for entry in split(text))}


def dictionary(entries: dict[str, str]) -> str:
    pairs = (f"{name} = {text}" if text else name for name, text in entries.items())
    return f"{{{', '.join(pairs)}}}"


def unquoted(text: str) -> str:
    """Return a string's value, or a bare name as it is."""
    if not text.startswith('"'):
        return text

    def byte(found: re.Match[bytes]) -> bytes:
        code = found[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else _ESCAPES.get(code, code)

    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", byte, text[1:-1].encode()).decode(errors="replace")


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'
