import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

from lab.infer import Sampler, generate, load_model


@pytest.mark.external
def test_a_family_trains_writes_and_is_exported_and_scored(scalelab, spec):
    swept = scalelab("sweep", spec, "--set", "model.family=Mistral", "--out", "out")
    runs = pd.read_csv("out/runs.csv")
    assert swept.exit_code == 0 and set(runs["family"]) == {"mistral"}
    assert runs["loss"].iloc[1] < runs["loss"].iloc[0] < 4
    [rung] = json.loads(Path("out/showcase.json").read_text())["rungs"]
    assert rung["continuation"] in Path("out/report.html").read_text()
    assert sum(rung["losses"]) / 16 == pytest.approx(runs["loss"].iloc[1], rel=0.02)

    model = load_model(Path("out", runs["checkpoint"].iloc[1]))
    [text] = generate(model, ["ab"], Sampler(30, top_k=5, seed=3))
    assert scalelab("export", "out", "exported").exit_code == 0
    for name in ("out", "exported"):
        options = "--max-tokens", 30, "--top-k", 5, "--seed", 3, "--show-tokens"
        result = scalelab("sample", name, "ab", *options)
        assert result.stdout == text + "\n" and "Probability" in result.stderr

    result = scalelab("fewshot", "out", "--task", "label_mapping", "--limit", 4, "--shots", 3)
    scores = pd.read_csv("runs/fewshot-label_mapping/scores.csv")
    assert list(scores["loss"].unique()) == list(runs["loss"])
    assert "lost examples" in result.stderr and scores["examples"].max() == 0


@pytest.mark.external
def test_an_unknown_model_and_no_network_are_clear_errors(start, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
    for more in ({}, {"HF_HUB_OFFLINE": "1"}):
        process = start("sample", "nobody/nothing", "Hi", env=os.environ | hub | more)
        errors = process.communicate()[1]
        assert process.returncode == 2 and "Check the name, the network" in errors
        assert "Traceback" not in errors
    server.shutdown()
