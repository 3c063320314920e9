"""Segmenting through an OpenAI-compatible server on loopback, which reads each frame's number from its pixels."""

import base64
import io
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from helpers import serving, write_dataset
from PIL import Image

from lerobot_craft import CraftError, segment

TRUE_FRAME = 137


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        *frames, question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        numbers = [int(part["text"].split()[1].rstrip(":")) for part in frames[::2]]
        files = [io.BytesIO(base64.b64decode(part["image_url"]["url"].split(",")[1])) for part in frames[1::2]]
        seen = [np.asarray(Image.open(file)).mean() for file in files]
        self.server.requests.append((numbers, seen, question["text"], self.headers["Authorization"]))
        answer = json.dumps({"transitions": [next(n for n in numbers if n >= TRUE_FRAME)]})
        status, text = self.server.script.pop(0) if self.server.script else (200, f"```json\n{answer}\n```")
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.setenv("CRAFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    root = write_dataset(tmp_path / "data", [("put the cup on the mat", np.zeros((250, 4)))])
    with serving(HTTPServer(("127.0.0.1", 0), Model)) as server:

        def ask(*script):
            server.script, server.requests = list(script), []
            labels = segment(
                root, tmp_path / "labels.json", vlm="any", server=f"http://127.0.0.1:{server.server_port}/v1"
            )
            return labels.episodes[0], server.requests

        yield ask


def test_coarse_to_fine_finds_the_frame_and_a_rerun_asks_nothing(ask):
    labels, requests = ask((429, ""))
    assert (labels.segments[1].start, labels.needs_review, labels.source) == (TRUE_FRAME, False, "vlm")
    assert [numbers[-1] - numbers[0] for numbers, *_ in requests] == [249, 249, 46, 10]
    for numbers, seen, question, key in requests:
        assert seen == pytest.approx(numbers, abs=1)
        assert "put the cup on the mat" in question and "pick cup, then place mat" in question
        assert "another-server" not in key
    assert ask() == (labels, [])


@pytest.mark.parametrize(
    "reply", ["About frame 9.", '{"transitions": [900]}', '{"transitions": [5, 9]}', '{"transitions": [0]}', None]
)
def test_a_bad_reply_is_flagged_and_not_cached(ask, reply):
    labels, _ = ask((200, reply))
    assert (labels.needs_review, labels.segments) == (True, [])
    assert ask()[0].segments[1].start == TRUE_FRAME


def test_the_models_doubt_is_passed_on(ask):
    labels, _ = ask((200, '{"transitions": [136], "uncertain": true, "note": "the cup is hidden"}'))
    assert labels.needs_review and "the cup is hidden" in labels.note


def test_a_refusing_server_is_an_error(ask):
    with pytest.raises(CraftError, match="CRAFT_VLM_KEY"):
        ask((401, ""))
