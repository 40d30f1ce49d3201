"""Whether halo passes a planted fault, or fails a program that is right.

Usage: python benchmarks/judge.py [--sample N] [--searches N] [--seed N]

Each program runs on random inputs with default settings: unharmed, and with each fault put into its
last dispatch by the compiler. All go through `check`, and some through `locate` and `compare` too.
The exit status is 1 if a fault passes, a right program fails, or under 9 faults in 10 are found.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import halo_core

PROGRAMS = ["elementwise", "broadcast", "transpose", "sum", "maximum", "matmul", "convolution"]
PROGRAMS += ["two layers", "gram", "softmax"]
TYPES = ("f32", "f16", "bf16", "i8")
FAULTS = ("scale", "sign", "zeros", "one element", "dropped tail", "off by one")
FOUND, PASSED = {"fail", "found", "broken"}, {"pass", "clean", "same", "faster", "slower"}

# Changes what a program's last operation gives. That is a minimum, as no other is.
PLANT = r"""
import math, re, sys
text, fault = sys.stdin.read(), sys.argv[1].replace("_", " ")
if found := re.search(r"(%\w+) = (arith.min(?:imumf|si) .* : (\w+))", text):
    result, operation, T = found.groups()
    shape = re.findall(r"outs\(%\S+ : tensor<([\dx]*)x", text[: found.start()])[-1]
    sizes, k = [*map(int, shape.split("x"))], "i" if T == "i8" else "f"
    number = lambda name, n: f"%{name} = arith.constant {n if k == 'i' else float(n)} : {T}"
    lines = [f"%v = {operation}", number("zero", 0), number("one", 1)]
    lines.append("%at0 = arith.constant 0 : index")
    for d in range(len(sizes)):
        map = f"affine_map<(a, b) -> (a * {sizes[d]} + b)>"
        lines += [f"%i{d} = linalg.index {d} : index"]
        lines += [f"%at{d + 1} = affine.apply {map}(%at{d}, %i{d})"]
    where = lambda test, at, value: [
        f"%place = arith.constant {at} : index",
        f"%hit = arith.cmpi {test}, %at{len(sizes)}, %place : index",
        f"{result} = arith.select %hit, {value}, %v : {T}",
    ]
    part = "arith.divsi" if k == "i" else "arith.divf"
    lines += [f"%more = arith.add{k} %v, %one : {T}", number("sixteen", 16)] + {
        "scale": [f"%part = {part} %v, %sixteen : {T}", f"{result} = arith.add{k} %v, %part : {T}"],
        "sign": [f"{result} = arith.sub{k} %zero, %v : {T}"],
        "zeros": [f"{result} = arith.mul{k} %zero, %v : {T}"],
        "one element": where("eq", math.prod(sizes) // 2, "%more"),
        "dropped tail": where("uge", math.prod(sizes) - 3, "%zero"),
        "off by one": [f"{result} = arith.sub{k} %v, %one : {T}"],
    }[fault]
    text = text[: found.start()] + "\n".join(lines) + text[found.end() :]
    open(sys.argv[2], "w").close()
print(text)
"""


class Program:
    """A function in the making. Each value is a name and a shape."""

    def __init__(self, element: str) -> None:
        self.element, self.kind = element, "i" if element == "i8" else "f"
        self.add, self.mul = f"arith.add{self.kind}", f"arith.mul{self.kind}"
        self.max = "arith.maxsi" if element == "i8" else "arith.maximumf"
        self.arguments: list[str] = []
        self.lines: list[str] = []
        self.types: dict[str, str] = {}

    def _type(self, shape: str, element: str = "") -> str:
        return f"tensor<{shape}x{element or self.element}>"

    def input(self, shape: str) -> str:
        self.arguments.append(name := f"%in{len(self.arguments)}")
        self.types[name] = self._type(shape)
        return name

    def generic(self, shape: str, maps: str, body: str, *inputs: str, element: str = "") -> str:
        """`maps` is as for einsum. `body` makes %r of %a, %b and, in a reduction, %o from zero."""
        element = element or self.element
        name, type = f"%v{len(self.lines)}", self._type(shape, element)
        given, kept = maps.split("->")
        loops = dict.fromkeys(filter(str.isalpha, kept + given))
        head = f"affine_map<({', '.join(loops)}) -> "
        listed = (", ".join(one.split()) for one in [*given.split(","), kept])
        kinds = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in loops)
        types = [self.types[one] for one in inputs]
        scalars = (f"%{n}: {t[:-1].rpartition('x')[2]}" for n, t in zip("ab", types, strict=False))
        self.lines.append(f"""
          {name}z = arith.constant dense<{"0" if "i" in element else "0.0"}> : {type}
          {name} = linalg.generic {{indexing_maps = [{", ".join(f"{head}({m})>" for m in listed)}],
              iterator_types = [{kinds}]}} ins({", ".join(inputs)} : {", ".join(types)})
              outs({name}z : {type}) {{
          ^bb0({", ".join(scalars)}, %o: {element}):
            {body.replace(": T", f": {self.element}")}
            linalg.yield %r : {element}
          }} -> {type}""")
        self.types[name] = type
        return name

    def each(self, shape: str, body: str, *inputs: str) -> str:
        loops = " ".join("ijk"[: shape.count("x") + 1])
        return self.generic(shape, f"{','.join([loops] * len(inputs))}->{loops}", body, *inputs)

    def contract(self, shape: str, maps: str, left: str, right: str) -> str:
        """Sum products in 32 bits, and narrow the result."""
        if self.element == "f32":
            body = "%p = arith.mulf %a, %b : T\n%r = arith.addf %o, %p : T"
            return self.generic(shape, maps, body, left, right)
        wide, widen = f"{self.kind}32", "arith.extsi" if self.kind == "i" else "arith.extf"
        body = f"""%x = {widen} %a : T to {wide}\n%y = {widen} %b : T to {wide}
            %p = {self.mul} %x, %y : {wide}\n%r = {self.add} %o, %p : {wide}"""
        sums = self.generic(shape, maps, body, left, right, element=wide)
        return self.each(shape, f"%r = arith.trunc{self.kind} %a : {wide} to {self.element}", sums)

    def text(self, value: str) -> str:
        shape = self.types[value].removeprefix("tensor<").rpartition("x")[0]
        name, top = ("minsi", "125") if self.kind == "i" else ("minimumf", "4096.0")
        body = f"%top = arith.constant {top} : T\n%r = arith.{name} %a, %top : T"
        type = self.types[last := self.each(shape, body, value)]
        arguments = ", ".join(f"{name}: {self.types[name]}" for name in self.arguments)
        lines = "".join(self.lines)
        return f"func.func @main({arguments}) -> {type} {{{lines}\nreturn {last} : {type}\n}}"


def source(name: str, element: str) -> str:
    p = Program(element)
    x, add = p.input("18x35"), f"%r = {p.add} %a, %b : T"
    if name == "elementwise":
        y = p.each(
            "18x35", f"%s = {p.mul} %a, %b : T\n%r = {p.add} %s, %a : T", x, p.input("18x35")
        )
    elif name == "broadcast":
        y = p.generic("18x35", "i j,j->i j", add, x, p.input("35"))
    elif name == "transpose":
        y = p.generic("35x18", "j i,i j->i j", add, x, p.input("35x18"))
    elif name == "sum":
        y = p.generic("18", "i j->i", f"%r = {p.add} %a, %o : T", x)
    elif name == "maximum":
        y = p.generic("35", "j i->i", f"%r = {p.max} %a, %o : T", x)
    elif name == "matmul":
        y = p.contract("18x21", "i k,k j->i j", x, p.input("35x21"))
    elif name == "convolution":
        y = p.contract("16x33x4", "i+m j+n,m n c->i j c", x, p.input("3x3x4"))
    elif name == "two layers":
        y = p.contract("18x12", "i k,k j->i j", x, p.input("35x12"))
        y = p.generic("18x12", "i j,j->i j", f"%r = {p.max} %a, %b : T", y, p.input("12"))
        y = p.contract("18x7", "i k,k j->i j", y, p.input("12x7"))
    elif name == "gram":
        y = p.contract("18x18", "i k,j k->i j", x, x)
    else:  # A softmax or, in integers, each element less its row's sum.
        powers = x if element == "i8" else p.each("18x35", "%r = math.exp %a : T", x)
        sums = p.generic("18", "i j->i", f"%r = {p.add} %a, %o : T", powers)
        last = "subi" if element == "i8" else "divf"
        y = p.generic("18x35", "i j,i->i j", f"%r = arith.{last} %a, %b : T", powers, sums)
    return p.text(y)


class Trial(NamedTuple):
    command: str
    program: str
    element: str
    fault: str  # Empty for the unharmed program.


def answer(trial: Trial, home: Path) -> str:
    folder = Path(tempfile.mkdtemp(dir=home))
    (file := folder / "model.mlir").write_text(source(trial.program, trial.element))
    plant = f"{sys.executable} -IS {home}/plant.py {trial.fault.replace(' ', '_')} {folder}/planted"
    flags = [f"--iree-hal-preprocess-executables-with={plant}"] * bool(trial.fault)
    if trial.command == "check":
        (found,) = halo_core.check(file, inputs="random", flags=flags)
    elif trial.command == "locate":
        (found,) = halo_core.locate(file, inputs="random", flags=flags, folder=folder / "out")
    else:
        other = flags or ["--iree-opt-data-tiling"]
        (found,) = halo_core.compare(file, inputs="random", head_flags=other, budget=0.1)
    symptom = found.get("fault", {}).get("symptom", "wrong")
    if trial.fault and (symptom != "wrong" or not (folder / "planted").exists()):
        return "not planted"
    is_timed = trial.command == "compare" and found["outcome"] == "pass"
    return "same" if is_timed else str(found.get("verdict", found["outcome"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="Check only so many faults.")
    parser.add_argument("--searches", type=int, default=24, help="Faults to locate and compare.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    faults = list(itertools.product(PROGRAMS, TYPES, FAULTS))
    random.Random(given.seed).shuffle(faults)
    counts = {"check": given.sample, "locate": given.searches, "compare": given.searches}
    trials = [Trial(name, *fault) for name, count in counts.items() for fault in faults[:count]]
    trials += dict.fromkeys([trial._replace(fault="") for trial in trials])
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(2) as threads:
        os.environ["HALO_DATA_DIR"] = home  # These runs are no part of the user's history.
        Path(home, "plant.py").write_text(PLANT)
        words = dict(
            zip(trials, threads.map(answer, trials, [Path(home)] * len(trials)), strict=True)
        )
    for command, is_harmed in itertools.product(counts, (True, False)):
        own = (w for t, w in words.items() if (t.command, bool(t.fault)) == (command, is_harmed))
        print(command, "harmed:" if is_harmed else "unharmed:", dict(Counter(own)))
    odd = {t: word for t, word in words.items() if word not in (FOUND if t.fault else PASSED)}
    for trial, word in odd.items():
        print(f"{word}:", *trial)
    is_wrong = any(word not in ("unchecked", "unjudged", "inconclusive") for word in odd.values())
    missed = sum(bool(trial.fault) for trial in odd) / sum(bool(trial.fault) for trial in trials)
    return int(is_wrong or missed > 0.1)


if __name__ == "__main__":
    sys.exit(main())
