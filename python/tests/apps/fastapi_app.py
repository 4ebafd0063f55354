"""A FastAPI service whose one route calls the witness, behind the middleware."""

import asyncio
import os

from fastapi import FastAPI, Request

import admit
import admit.asgi

gate = admit.open(os.environ["GATE"], "web", limit=int(os.environ["LIMIT"]), lease=4)
app = FastAPI()
app.add_middleware(admit.asgi.Middleware, gate=gate, timeout=60)


@app.get("/")
async def call_witness(request: Request):
    reader, writer = await asyncio.open_connection("127.0.0.1", os.environ["WITNESS"])
    try:
        writer.write(f"{os.getpid()}\n".encode())
        await reader.read()
    finally:
        writer.close()
    assert not request.state.permit.lost
