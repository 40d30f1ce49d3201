"""Judging a head's results against a base's, for `compare` and the commands built on it."""

from collections.abc import Iterator

from halo_core._interpreter import Array, Expected
from halo_core._judge import comparator, interpreting, policy, references
from halo_core._judge.comparator import Judgement
from halo_core._judge.findings import Findings
from halo_core._plan.registry import Registry
from halo_core._run import judging, trials
from halo_core._run.trials import Trial
from halo_core._values.tensor_types import TensorType

_BEST_FIRST = ("right", "cannot tell", "wrong")


def against(base: Trial, head: Trial, registry: Registry, *, is_tuning: bool = False) -> Trial:
    """Return a sound head, judged again in the light of the base. Both were checked quickly.

    Results that are equal settle what no reference could. Others get the judge's patience, and are
    held against the base's too: each side's interpreter shares that side's front end. Tuning
    compares ignored results too, and passes over a case's `deep`, which it would pay for each time.
    """
    if base.results is None or head.results is None:
        return head
    if head.build.whole()[1].open_ranges and _inputs(base) != _inputs(head):
        inputs = base.build.runnable().inputs
        head = trials.check(
            head.job,
            head.goal,
            head.leases,
            registry,
            budget=policy.QUICK,
            keep_results=True,
            inputs=inputs,
        )
        if head.error:
            return head
    results, found = head.results or (), head.findings
    if len(base.results) != len(results):
        found.failures.append(
            f"the head has {len(results)} results, and the base {len(base.results)}."
        )
        return trials.with_findings(head, found)
    pairs = list(zip(base.results, results, strict=True))
    given = () if head.job.reference else head.job.case.expected
    # Where the case says what a result should be, its own limits stand.
    unknown = [n for n in range(len(pairs)) if not given or (is_tuning and given[n] is None)]
    if all(_are_alike(old, new) for old, new in pairs) and not base.error:
        found.settle("wide", "open")
        return head
    with head.runner.sharing():
        if (found.doubts and not found.reference) or (head.job.case.deep and not is_tuning):
            found = judging.findings(head.job, head.build, results, policy.PATIENT, registry)
        if unknown and not (found.failures or base.error):
            _add({number: _held(base, head, number, *pairs[number]) for number in unknown}, found)
    return trials.with_findings(head, found)


def _inputs(trial: Trial) -> list[object]:
    return [value.content for value in trial.build.runnable().inputs]


def _are_alike(old: Array, new: Array) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if old.tobytes() == new.tobytes():
        return True
    limits = comparator.last_bits(old, TensorType.of(old).element)
    return comparator.judge(new, limits).answer == "right"


def _held(base: Trial, head: Trial, number: int, old: Array, new: Array) -> Judgement:
    """Hold one of the head's results against the base's, within the rounding of either side."""
    if _are_alike(old, new):
        return Judgement("right", 0.0, 0.0)
    found = (comparator.judge(new, limits) for limits in _limits(base, head, number, old))
    return min(found, key=lambda one: _BEST_FIRST.index(one.answer))


def _limits(base: Trial, head: Trial, number: int, old: Array) -> Iterator[Expected]:
    try:
        sides = [interpreting.interpret(t.build, policy.PATIENT) for t in (base, head)]
    except interpreting.NO_RESULT:
        share = max(references.fixed_share(trial.build) for trial in (base, head))
        yield comparator.fixed(old, TensorType.of(old).element, share)
    else:
        yield from (comparator.around(old, side[number]) for side in sides)


def _add(answers: dict[int, Judgement], found: Findings) -> None:
    is_judged = bool(found.reference) and not found.doubts
    if all(one.answer == "right" for one in answers.values()):
        found.settle("wide", "open")
    for number, one in answers.items():
        if one.answer == "wrong":
            why = (
                "Each side is right by its own front end, so" if is_judged else "With no reference,"
            )
            found.failures.append(
                f"the sides' results differ by more than rounding, in output {number}: "
                f"{one.sentence}. {why} the base is taken to be right."
            )
        elif one.doubt and not (is_judged and one.doubt.kind == "wide"):
            found.doubt(f"the sides differ in output {number}, and {one.doubt.reason}.")
