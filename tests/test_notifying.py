"""Messages at the end of a run, sent to a server on loopback; and the secret in their address."""

import ast
import json
import logging
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import simstudy
from simstudy import InputError, measures, notifying
from simstudy.addresses import VARIABLE, sources_without_addresses
from simstudy.cli import main
from simstudy.options import Options
from tests.support import LOGGED_STUDY, calls, mean_study, started, wait_for, write

SECRET = "s3cr3t-token"


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.messages.append(body | {"path": self.path})
        self.server.may_answer.wait(60)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.messages, server.status, server.may_answer = [], 200, threading.Event()
        server.may_answer.set()
        server.handle_error = lambda *_: None
        server.address = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.may_answer.set()
        server.shutdown()
        thread.join()


@pytest.fixture
def sent(monkeypatch):
    """The messages, with no process and no server, where those are not what is tested."""
    messages = []

    def call(address, message, seconds):
        messages.extend([message] if message else [])
        return 0

    monkeypatch.setattr(notifying, "_call_sender", call)
    monkeypatch.setenv(VARIABLE, f"json://127.0.0.1:1/{SECRET}")
    return messages


def files_with_the_secret(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_a_script_with_the_address_in_it_is_told_and_stores_none_of_it(
    here, service, capfd, caplog
):
    caplog.set_level(logging.DEBUG)
    script = f'{LOGGED_STUDY}\nstudy.run(5, notify="{service.address}")\n'
    study = simstudy.load(write(here / "s.py", script))
    study.run(5, workers=0, out="out", notify=service.address)
    (message,) = service.messages
    assert (message["path"], message["type"]) == (f"/{SECRET}", "success")
    assert message["title"] == "simstudy: logged finished"
    assert "10 new results" in message["message"]
    assert "notify=&quot;&lt;hidden&gt;&quot;" in Path("out/report.html").read_text("utf-8")
    assert not files_with_the_secret("out")
    assert SECRET not in "".join(capfd.readouterr()) + caplog.text
    assert SECRET not in repr(Options(notify=service.address))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_a_terminated_run_tells_and_no_worker_has_the_address(here, service):
    write(here / "s.py", LOGGED_STUDY)
    variables = {"PAUSE": "0.05", VARIABLE: service.address, "MY_HOOK": service.address}
    with started("run", "s.py", "--replications", 100_000, **variables) as process:
        wait_for(lambda: len(calls()) > 10)
        workers = process.children(recursive=True)
        assert workers
        for worker in workers:
            assert SECRET not in str([worker.cmdline(), worker.environ()])
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=120)[0]
    assert process.returncode == 130
    assert [each["title"] for each in service.messages] == ["simstudy: logged was stopped"]
    assert SECRET not in said
    assert not files_with_the_secret("results")


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_a_failed_delivery_changes_nothing(quick, service, capfd, monkeypatch, trouble):
    monkeypatch.setattr(notifying, "_check", lambda *_: None)
    service.status = 500
    if trouble == "hangs":
        service.may_answer.clear()
        monkeypatch.setattr(notifying, "_PATIENCE_SECONDS", 1.0)
    write(quick / "s.py", LOGGED_STUDY)
    command = ["run", "s.py", "--workers", "0", "--replications", "3"]
    assert main([*command, "--notify", service.address]) == 0
    said = capfd.readouterr().err
    assert "The notification was not delivered" in said
    assert SECRET not in said
    assert simstudy.open("results/s").finished


@pytest.mark.parametrize("address", [f"nosuch://127.0.0.1/{SECRET}", "", [SECRET]])
def test_a_bad_address_is_refused_before_any_work(here, address):
    with pytest.raises(InputError, match="address") as caught:
        mean_study().run(3, workers=0, notify=address)
    assert SECRET not in str(caught.value)
    assert not list(here.iterdir())


def test_a_missing_extra_is_refused_before_any_work(here, monkeypatch):
    monkeypatch.setattr(notifying, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install apprise"):
        mean_study().run(3, workers=0, notify="json://127.0.0.1:1/")
    assert not list(here.iterdir())


def test_each_ending_is_told_once(quick, sent, monkeypatch):
    write(quick / "s.py", LOGGED_STUDY)
    write(quick / "broken.py", "import simstudy\n1 / 0")
    common = ["--workers", "0", "--seed", "1", "--replications"]
    assert main(["run", "broken.py"]) == 2
    assert main(["run", "s.py", *common, "4", "--shard", "1/2"]) == 0
    monkeypatch.setenv("PAUSE", "0.05")
    assert main(["run", "s.py", *common, "9999", "--max-time", "0.1", "--out", "late"]) == 3
    assert [each["title"].removeprefix("simstudy: ") for each in sent] == [
        "broken.py failed",
        "logged (shard 1/2) finished",
        "logged reached its time limit",
    ]
    assert "line 2: ZeroDivisionError" in sent[0]["body"]
    assert SECRET in os.environ[VARIABLE]


def test_solving_is_told(quick, sent, monkeypatch):
    monkeypatch.setattr("simstudy.solving.solved.Solved.save", lambda *_, **__: None)
    study = mean_study()
    study.measure("mean", measures.mean("estimate"))
    study.solve(
        "shift", between=(0.0, 2.0), measure="mean", target=1, tolerance=0.3, workers=0, seed=1
    )
    (message,) = sent
    assert message["title"] == "simstudy: means finished"
    assert "Where mean reaches 1" in message["body"]


@pytest.mark.parametrize(
    "line",
    [
        "run s.py --notfy={0}",
        "run s.py --notfy {0}",
        "run s.py --notify {0} --notify {0}2",
        "run s.py {0}",
        "run {0}",
        "run s.py --workers {0}",
        "plan s.py --notify={0}",
        "solve s.py n --between 1 --notify {0} --target a=1",
    ],
)
def test_the_parser_does_not_quote_an_address(here, capsys, line):
    assert main(line.format(f"json://127.0.0.1:1/{SECRET}").split()) == 2
    assert SECRET not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "text",
    [
        'study.run(notify="x://S3CRET")',
        'é = "é"; study.run(seed=1,\n  notify=\n\n  "x://a/"\n  "S3CRET", out="kept")',
        'URL = "x://S3CRET"\n\n\nif True:\n    study.run(notify=URL if 1 else None)',
        'TOKEN: str = "S3CRET"\nURL = f"x://{TOKEN}/1"\n\n\nstudy.run(notify=URL)',
        'TOKEN = "S3CRET"\nstudy.run(notify="x://{}".format(TOKEN) + "S3CRET")',
        'options = {"notify": "S3CRET"}',
        'settings = {"hook": "S3CRET"}\nstudy.run(notify=settings["hook"])',
        'os.environ["SIMSTUDY_NOTIFY"] = "S3CRET"',
        'os.environ.setdefault("SIMSTUDY_NOTIFY", "x://S3CRET")',
        'study.run(notify=os.getenv("HOOK", "S3CRET"))',
        'def main(address="S3CRET"):\n    study.run(notify=address)',
        '# study.run(notify="x://S3CRET")',
        '"""simstudy run s.py --notify x://S3CRET"""',
        "study.run(notify=config.HOOK)",
    ],
)
def test_stored_source_holds_no_address(text):
    text += '\n\n\nOTHER = "https://example.org/data"\n'
    config = 'HOOK = "S3CRET"' if "config." in text else ""
    hidden = sources_without_addresses({"s.py": text, "config.py": config})
    assert "S3CRET" not in str(hidden)
    assert "https://example.org/data" in hidden["s.py"]
    assert hidden["s.py"].count("\n") == text.count("\n")
    ast.parse(hidden["s.py"])
