"""A hub that is busy, failing or forbidding, as a server on the loopback interface."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from circuit_assay.common.errors import InputError
from circuit_assay.common.models.loading import load_model
from tests.helpers import MIXED, experiment, near


@pytest.fixture
def answering(hub, monkeypatch):
    """Make the hub answer everything with one status, and return the list of the requests that it gets."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(server.status)
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def start(status):
        server.status, address = status, f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for name, value in {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        return requests

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield start
        server.shutdown()


@pytest.mark.parametrize(("status", "family"), [(429, "llama"), (503, "opt")])
def test_a_downloaded_model_asks_a_failing_hub_once(hub, answering, tiny_folder, tiny_model, status, family):
    shutil.copytree(tiny_folder(family), hub / "snapshots" / ("c" * 40))
    (hub / "refs" / "main").write_text("c" * 40)
    requests = answering(status)
    models = load_model("lab/planted"), tiny_model(family)
    found, expected = (experiment(model, MIXED, "L0H0", backend="hooks").clean.score.values for model in models)
    assert (found, len(requests), constants.HF_HUB_OFFLINE) == (near(expected), 1, False)


@pytest.mark.parametrize(
    ("status", "message"),
    [(429, "too many requests"), (503, r"is failing \(503\)"), (403, "denies access"), (404, "no such model")],
)
def test_what_the_hub_answers_is_told_apart(answering, tiny_model, status, message):
    model = tiny_model("gpt2")
    answering(status)
    with pytest.raises(InputError, match=message):
        load_model("lab/other")
    with pytest.raises(InputError, match=message):
        experiment(model, MIXED, "d/1", dictionary=("d=lab/other:",))
