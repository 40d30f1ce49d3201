"""Which of a case's goldens hold for a job."""

import fnmatch
import re
from collections.abc import Iterator, Sequence

from msgspec import structs

from halo_core._iree import backends, targets
from halo_core._iree.cards import UNNAMED, chip_of_sku
from halo_core._values.devices import Place, chip_of, specificity
from halo_core._values.expectations import Golden


def choose(goldens: Sequence[Golden], place: Place) -> tuple[Golden, ...]:
    """Return those for this place, the most specific last. Among equals, the order stays.

    One under a glob of SKUs, or under the card's alias, becomes one for the SKU.
    """
    device, ranked, flags = place.device, [], place.device.compile_flags
    # These run on a CPU, but not the code that the figures for `cpu` were taken from.
    is_other_code = targets.is_vmvx(flags) or targets.architecture(flags)
    for golden in goldens:
        is_glob = "*" in golden.on and fnmatch.fnmatchcase(device.sku or "", golden.on)
        if device.sku and (is_glob or (place.card and golden.on == place.card.alias)):
            rank = specificity(device.sku, device) + (-0.5 if is_glob else 0.5)
            ranked.append((rank, structs.replace(golden, on=device.sku)))
        elif golden.on in device.tags and not (golden.on == "cpu" and is_other_code):
            ranked.append((specificity(golden.on, device), golden))
    return tuple(golden for _, golden in sorted(ranked, key=lambda pair: pair[0]))


def near_misses(goldens: Sequence[Golden], place: Place) -> Iterator[str]:
    """Yield a warning if there are goldens for this chip, and none of them is for this card."""
    device, card = place.device, place.card
    if card is None or place.is_simulated:
        return
    if any(golden.on == device.sku for golden in choose(goldens, place)):
        return

    def is_for_this_chip(sku: str) -> bool:
        if device.is_cpu:  # The same model, with another number of cores.
            return re.sub(r"-\d+c$", "", sku) == re.sub(r"-\d+c$", "", card.sku)
        if chip := chip_of_sku(sku):
            return chip == (card.chip or chip_of(device))
        return card.sku.startswith(UNNAMED) and not backends.is_tag(sku)

    others = (golden.on for golden in goldens if golden.on not in device.tags)
    if skus := sorted(set(filter(is_for_this_chip, others))):
        yield (
            f"its goldens for {' and '.join(skus)} do not apply, since this is {card.sku} "
            f"({card.name or 'no name'}). If that is the same hardware, add --sku {skus[0]}."
        )
