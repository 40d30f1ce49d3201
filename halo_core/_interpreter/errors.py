"""Why the interpreter gives no result."""

from halo_core._values.errors import HaloError


class Unsupported(HaloError):
    """The IR has an operation, attribute or type whose meaning the interpreter does not know."""


class Undefined(HaloError):
    """The IR has no meaning on these inputs, as when a slice leaves its tensor."""


class OverBudget(HaloError):
    """The evaluation would take more work or memory than it was given."""
