"""Each Python example of the manual runs by itself, and prints what its comments say."""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import TESTS, in_thread

ROOT = TESTS.parents[1]
EXAMPLES = [
    pytest.param(source, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, source in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()))
]


class Vendor(BaseHTTPRequestHandler):
    """It answers its first call with a 429."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(429 if next(self.server.calls) == 0 else 200)
        self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(b'{"text": "an answer", "tokens": 830}')


@pytest.fixture
def vendor():
    with ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as server:
        server.calls = iter(range(1000))
        in_thread(server.serve_forever, 0.01)
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_manual_has_examples():
    assert len(EXAMPLES) >= 6


@pytest.mark.parametrize("source", EXAMPLES)
def test_an_example_runs(source, redis, vendor, programs, tmp_path):
    source = re.sub(r"redis://[\w:.]+", redis.url, source)
    script = tmp_path / "example.py"
    script.write_text(source.replace("https://vendor.example", vendor))
    options = ["-W", "error::ResourceWarning:__main__", "-W", "error::RuntimeWarning"]
    program = programs.start(sys.executable, *options, script, env={"ADMIT_DIR": str(tmp_path)})
    for line in re.findall(r"# prints (.*)", source):
        program.expect(line)
    program.finish()
    assert program.errors == ""
