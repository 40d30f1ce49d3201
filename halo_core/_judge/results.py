"""Judging one call's results: against assertions, expected outputs and a computed reference."""

import functools
from collections.abc import Callable, Mapping, Sequence

from halo_core._build.programs import Build
from halo_core._judge import checks, expected_outputs, policy
from halo_core._judge.checks import Array, Target
from halo_core._judge.findings import Findings
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER
from halo_core._values.results import Check

_OPT_OUT = "Give --expected_output or another --reference; `none` asks only for finite results."


class ResultJudge:
    """Judges the results of one job. The interpreter is imported only where it is needed."""

    def __init__(self, job: Job, built: Build, known: Mapping[str, Check], budget: float) -> None:
        """`budget` bounds the interpreter, unless the user asked for it by name."""
        self._job, self._built, self._known = job, built, known
        self._budget = policy.THOROUGH if job.reference == INTERPRETER else budget
        self.findings = Findings()

    def judge(self, results: Sequence[Array], compute: Callable[[], list[Array]]) -> Findings:
        """`compute` gives the values of a reference that is not the interpreter."""
        name, findings = policy.reference(self._job), self.findings
        if self._built.runnable().logs_assertions:
            from halo_core._judge import assertions

            assertions.judge(results[-1], findings)
            results, name = results[:-1], None
            if not findings.rows and not results:
                raise UsageError(
                    "the call reached no assertion and has no results, so nothing is checked."
                )
        elif not results:
            text = "the function has no results, so its check cannot fail."
            findings.doubt(text) if name else findings.warnings.append(text)
            return findings
        if not name or policy.has_expected(self._job):
            expected = self._built.whole()[1].expected
            targets = [checks.read_target(value) if value else None for value in expected]
            self._by_checks(results, targets, "the expected output")
        if name == INTERPRETER:
            self._by_interpreter(results)
        elif name:
            self._by_values(results, name, compute)
        return findings

    def _by_checks(
        self, results: Sequence[Array], targets: Sequence[Target | None], against: str
    ) -> None:
        job, built = self._job, self._built
        # Inputs that are only shapes say that the time is wanted, whatever comes of their zeros.
        has_shapes = any(value.type and not value.data for value in built.runnable().inputs)
        excuses = not job.case.finite or (has_shapes and self._budget == policy.QUICK)
        left = expected_outputs.check(
            job, built, results, targets, self._known, self.findings, excuses_nan=excuses
        )
        wanted = {n: (target, slack) for n, slack in left.items() if (target := targets[n])}
        if wanted:
            self._within_rounding(results, wanted, against)

    def _within_rounding(
        self, results: Sequence[Array], targets: Mapping[int, tuple[Target, float]], against: str
    ) -> None:
        from halo_core._judge.references import hold_against_values

        job, built = self._job, self._built
        hold_against_values(job, built, results, targets, against, self._budget, self.findings)

    def _by_interpreter(self, results: Sequence[Array]) -> None:
        from halo_core._interpreter import OverBudget, Undefined
        from halo_core._judge import comparator, interpreting, references

        job, built, findings = self._job, self._built, self.findings
        try:
            exact = interpreting.interpret(built, self._budget)
        except interpreting.NO_RESULT as error:
            if isinstance(error, Undefined):
                return findings.doubt(f"the results cannot be judged: {error}", "void")
            if job.reference:  # It is the reference that failed, so no xfail may expect this.
                raise Unavailable(
                    f"the reference {INTERPRETER} cannot be computed: {error}"
                ) from None
            advice = "`halo check` judges it." if isinstance(error, OverBudget) else _OPT_OUT
            findings.doubt(f"there is nothing to compare with: {error} {advice}")
            self._by_checks(results, (), "")
            for number, result in enumerate(results):
                if (blank := comparator.blankness(result)) and built.runnable().made_up:
                    findings.doubt(f"on made-up inputs, output {number} is all {blank}.", "void")
            return None
        findings.reference = INTERPRETER
        if not self._has_own_limits:
            for number, pair in enumerate(zip(results, exact, strict=True)):
                references.hold(built, number, *pair, INTERPRETER, findings)
            return None
        for number, one in enumerate(exact):
            is_made_up = functools.partial(interpreting.is_made_up, built, number)
            if reason := comparator.emptiness(one, is_made_up):
                return findings.doubt(f"output {number} cannot be judged: {reason}.", "void")
        return self._by_checks(
            results, [Target(e.values, e.values.shape) for e in exact], INTERPRETER
        )

    @property
    def _has_own_limits(self) -> bool:
        tables = (
            checks.own_checks(self._job.case, n) for n in range(self._built.runnable().result_count)
        )
        return any(table.keys() - {"finite", "rounding"} for table in tables)

    def _by_values(
        self, results: Sequence[Array], name: str, compute: Callable[[], list[Array]]
    ) -> None:
        from halo_core._judge.interpreting import NO_RESULT

        try:
            targets = [Target(values, values.shape) for values in compute()]
        except NO_RESULT as error:
            raise Unavailable(f"the reference {name} cannot be computed: {error}") from None
        self.findings.reference = name
        if self._has_own_limits:
            self._by_checks(results, targets, name)
        else:
            self._within_rounding(results, {n: (t, 0.0) for n, t in enumerate(targets)}, name)
