"""Replaces outputs/reference with the small files of a finished `+experiment=papers` folder.

It also takes `distractor`, if that was run with `out=FOLDER/distractor`.
"""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.process import ROOT
from benchmarks.tables import table

source, reference = Path(sys.argv[1]), ROOT / "outputs/reference"
summaries = {path.parent.name: json.loads(path.read_text()) for path in sorted(source.glob("*/summary.json"))}
if not summaries or any(summary["partial"] for summary in summaries.values()):
    sys.exit(f"{source} is not a finished +experiment=papers folder.")

sections = ["# Reference results\n\nWritten by `python -m benchmarks.reference FOLDER` from the studies' reports.\n"]
for name, summary in summaries.items():
    shutil.rmtree(reference / name, ignore_errors=True)
    for pattern in ("figures/*.png", "tables/*.csv"):
        for path in (source / name).glob(pattern):
            (reference / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, reference / name)
    (reference / name / "learning_curves.png").unlink(missing_ok=True)
    about, columns = summary["about"], ["claim", "paper", "ours", "verdict", "number"]
    claims = [[claim[column].replace("|", r"\|") for column in columns] for claim in summary["claims"]]
    sections += [
        table(f"[{summary['title']}]({name})", [column.capitalize() for column in columns], claims),
        *(f"{paragraph}\n" for paragraph in summary["finding"]),
        f"{sum(summary['runs'].values()):,} runs on {about['Hardware']}; {about['Versions']}.\n",
    ]
(reference / "README.md").write_text("\n".join(sections))
