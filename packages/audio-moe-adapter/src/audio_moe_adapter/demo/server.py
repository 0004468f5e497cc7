"""The demo's one request: a clip and a question in, an answer and its routing out."""

from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from audio_moe_adapter.listener import USUAL_QUESTION, Listener
from audio_moe_adapter.sound import SAMPLE_RATE, naming
from moe_core.pages.serving import create_app, read_upload

_MOST_BYTES = 256 * 2**20
_PEAKS = 400


def demo_app(listener: Listener) -> FastAPI:
    app, one_at_a_time = create_app(Path(__file__).with_name("page")), Lock()

    def answer(content: bytes, question: str, choices: str) -> dict[str, Any]:
        with naming(content):
            samples = listener.processor.read(content)
        with one_at_a_time:
            heard = listener.hear(samples)
            (reply,) = listener.answer_heard([heard], question, choices.strip() or None)
            routing = listener.routing(heard)

        parts = np.array_split(np.abs(samples), min(_PEAKS, len(samples)))
        return {
            "answer": reply,
            "probabilities": reply.probabilities and list(reply.probabilities.items()),
            "seconds": len(samples) / SAMPLE_RATE,
            "peaks": [round(float(part.max()), 4) for part in parts],
            "expert_weights": None if routing is None else routing.T.double().round(decimals=3).tolist(),
        }

    @app.post("/api/ask")
    async def ask(request: Request, question: str = USUAL_QUESTION, choices: str = "") -> dict[str, Any]:
        return await run_in_threadpool(answer, await read_upload(request, _MOST_BYTES), question, choices)

    return app
