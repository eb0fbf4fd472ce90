"""Puts the small files of the studies in FOLDER into outputs/reference, and keeps the other studies there.

FOLDER is that of `+experiment=papers`, or any that holds studies which were run with `out=FOLDER/NAME`.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from benchmarks.process import ROOT
from benchmarks.tables import table

source, reference = Path(sys.argv[1]), ROOT / "outputs/reference"
summaries = {path.parent.name: json.loads(path.read_text()) for path in sorted(source.glob("*/summary.json"))}
if not summaries or any(summary["partial"] for summary in summaries.values()):
    sys.exit(f"{source} holds no finished studies, or one that is unfinished.")

opening, *earlier = re.split(r"(?m)^(?=### )", (reference / "README.md").read_text())
sections = {re.search(r"\]\((\w+)\)", section)[1]: section for section in earlier}
for name, summary in summaries.items():
    shutil.rmtree(reference / name, ignore_errors=True)
    for pattern in ("figures/*.png", "tables/*.csv"):
        for path in (source / name).glob(pattern):
            (reference / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, reference / name)
    (reference / name / "learning_curves.png").unlink(missing_ok=True)
    about, columns = summary["about"], ["claim", "paper", "ours", "verdict", "number"]
    claims = [[claim[column].replace("|", r"\|") for column in columns] for claim in summary["claims"]]
    parts = [
        table(f"[{summary['title']}]({name})", [column.capitalize() for column in columns], claims),
        *(f"{paragraph}\n" for paragraph in summary["finding"]),
        f"{sum(summary['runs'].values()):,} runs on {about['Hardware']}; {about['Versions']}.\n",
    ]
    sections[name] = "\n".join(parts)
(reference / "README.md").write_text(opening + "\n".join(sections[name].strip() + "\n" for name in sorted(sections)))
