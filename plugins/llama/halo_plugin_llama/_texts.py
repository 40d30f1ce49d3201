"""The check that compares a generated text with the reference's."""

from typing import Any

from halo_core import Finding, Output

_SHOWN = 24  # Tokens on either side of the first that differs.


def same_text(output: Output) -> Finding:
    """Check that every step made the reference's token. A row is a token's zero-padded UTF-8."""
    differs = (output.actual != output.expected).any(axis=-1)
    step = int(differs.argmax())

    def text(rows: Any) -> str:
        shown = rows[max(step - _SHOWN, 0) : step + _SHOWN].astype("u1").tobytes()
        return repr(shown.replace(b"\0", b"").decode(errors="replace"))

    detail = (
        f"the text first differs at step {step + 1} of {len(differs)}.\n"
        f"  expected: {text(output.expected)}\n  actual:   {text(output.actual)}\n"
    )
    return Finding(differs.sum(), 0, detail)
