"""Draw the manual's pictures with Graphviz: ``make figures``."""

import subprocess
import tempfile
from pathlib import Path

from bids_conn.workflows.participant.dwi.counting import dwi_workflow
from bids_conn.workflows.participant.func.bold import bold_workflow

HERE = Path(__file__).parent
STYLE = "-Grankdir=LR -Gfontname=Helvetica -Nfontname=Helvetica -Nshape=box -Nstyle=rounded"

subprocess.run(["dot", "-Tsvg", "data-flow.dot", "-o", "data-flow.svg"], cwd=HERE, check=True)
for build in (bold_workflow, dwi_workflow):
    workflow = build(None, None)
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(workflow.write_graph(f"{folder}/graph.dot", "hierarchical", "dot")).read_text()
    # nipype adds the module of each node's interface, which is the same for all.
    source = graph.replace(" (utility)", "")
    svg = subprocess.check_output(["dot", "-Tsvg", *STYLE.split()], input=source, text=True)
    (HERE / f"{workflow.name}.svg").write_text(svg)
