"""What the simulator finds besides a call's results."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

SIMULATOR, SIMULATED = "simulator", "simulated"  # What `--on` calls it, and its devices' tag.
# Its metrics, with their units.
COUNTS = {
    "matrix_instructions": "count",
    "global_traffic": "B",
    "shared_traffic": "B",
    "barriers": "count",
}
SHARE = "simulated_share"  # Of a call's workgroups, where only a sample of them ran.


class Hazard(Struct, frozen=True):
    """A fault that a card might hide, such as a race."""

    dispatch: str | None  # None if it is in none, or could be in several.
    text: str

    def __str__(self) -> str:
        return (
            f"the dispatch {self.dispatch} is wrong: {self.text}."
            if self.dispatch
            else f"{self.text}."
        )


class Simulated(Struct, frozen=True):
    counts: Mapping[str, float] = field(default_factory=dict)
    hazards: Sequence[Hazard] = ()  # The first of each dispatch.
    is_whole: bool = True  # False for a call that is too large, and so gave no results.
    # Of a sample: how many distinct kernels were right, and why each of the rest was not judged.
    right: int = 0
    left_out: Mapping[str, str] = field(default_factory=dict)
