"""The middleware for WSGI keeps its permit while a response streams."""

import pytest
from flask import Flask, Response, request
from support import counts, wait_for_counts

import admit


def serve(gate, **options):
    app = Flask(__name__)
    app.testing = True

    @app.get("/")
    def stream():
        weight = request.environ["admit.permit"].weight
        return Response(str(part) for part in range(weight + 1))

    @app.get("/fail")
    def fail():
        raise KeyError

    for _ in range(2):
        app.wsgi_app = admit.wsgi.Middleware(app.wsgi_app, gate=gate, **options)
    return app.test_client()


def test_a_stream_counts_once_until_it_ends_or_is_closed(make_gate):
    gate = make_gate(2, per_key=1)
    client = serve(gate, key=lambda environ: environ["QUERY_STRING"], timeout=0)
    first, second = client.get("/?a"), client.get("/?b")
    with client.get("/?c") as refused:
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    second.close()
    wait_for_counts(gate, 1, 0)
    assert client.get("/?a").status_code == 429
    assert first.text == "01"
    wait_for_counts(gate, 0, 0)


def test_a_view_that_raises_frees_its_permit():
    gate = admit.Gate(1)
    with pytest.raises(KeyError):
        serve(gate).get("/fail")
    assert counts(gate) == (0, 0)
