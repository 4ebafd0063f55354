"""A Flask service whose one route calls the witness. It uses its gate while it is imported."""

import os
import socket

from flask import Flask

import admit

gate = admit.open(os.environ["GATE"], "web", limit=int(os.environ["LIMIT"]), lease=4)
app = Flask(__name__)

with gate:
    pass


@app.get("/")
def call_witness():
    with gate, socket.create_connection(("127.0.0.1", os.environ["WITNESS"])) as witness:
        witness.sendall(f"{os.getpid()}\n".encode())
        witness.recv(1)
    return ""
