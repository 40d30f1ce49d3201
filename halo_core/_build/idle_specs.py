"""Warning of a tuning spec that matches nothing, about which the compiler is silent."""

import contextlib
from collections.abc import Sequence

from halo_core._build.compiling import Compiled, Compiler
from halo_core._build.recipes import Recipe
from halo_core._cache.leases import Leases
from halo_core._values.errors import Failure


def warn(
    compiler: Compiler, recipes: Sequence[Recipe], results: Sequence[Compiled], leases: Leases
) -> None:
    """Of a spec that `halo tune` wrote, each idle entry is named."""
    tuned = [(recipe, one) for recipe, one in zip(recipes, results, strict=True) if recipe.specs]
    if not tuned:
        return
    from halo_core._iree import specs

    entries, matched = dict[str, None](), set[str]()
    for recipe, result in tuned:
        if own := [name for file in recipe.specs.values() for name in specs.entries(file.path)]:
            entries |= dict.fromkeys(own)
            matched.update(compiler.matches(recipe).values())
            continue
        with contextlib.suppress(Failure):  # The spec is what makes it compile.
            untuned = compiler.compile(recipe.untuned, "compile without spec")
            if untuned.binary.digest == result.binary.digest:
                leases.log.warn(
                    "the tuning spec matched nothing: the binary is the same without it."
                )
    for name in (name for name in entries if name not in matched):
        leases.log.warn(f"the tuning spec's entry @{name} matches no dispatch; tune it again.")
