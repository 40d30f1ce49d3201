"""`halo accept --config` edits a file that people also edit."""

import json
import random
from pathlib import Path

from halo_core._history.accept_config import rewritten
from halo_core._plan import configs
from halo_core._plan.configs import RUN_FAILURES as RUN


def test_accepting_changes_only_the_items():
    names = [f"t{number}" for number in range(6)]
    layouts = [
        lambda items: json.dumps(items),
        lambda items: "[\r\n" + "".join(f'\t\t"{item}", // why\r\n' for item in items) + "\t]",
        lambda items: (
            "[\n" + ",\n".join(f'    // [above]\n    "{item}"' for item in items) + "\n  ]"
        ),
    ]
    chance = random.Random(0)
    head = '\ufeff{ // ours\n  "config_name": "a//b", "iree_compile_flags": [],\n'
    head += '  "iree_run_module_flags": []'
    for _ in range(300):
        old, new = (sorted(chance.sample(names, chance.randrange(5))) for _ in range(2))
        listed = (
            f',\n  "{RUN}": {chance.choice(layouts)(old)}' if old or chance.random() < 0.7 else ""
        )
        Path("c.json").write_bytes(f"{head}{listed}\n}}\n".encode())
        text = rewritten(Path("c.json"), {RUN: new}).decode()
        assert configs.parse(text[1:], Path("c.json")).expected_run_failures == new
        assert text.startswith(head) and text.count("[above]") == listed.count("[above]")
        assert text.count("why") == len({*old} & {*new}) * ("why" in listed)
        if "//" not in listed:
            json.loads(text[1:].replace("// ours", ""))  # No trailing comma is added.
