"""The routes."""

import asyncio
import secrets
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from onfold.core.settings import ServeSettings
from onfold.core.texts import fields
from onfold.guard.answers import Inspection, ranked_labels
from onfold.guard.guard import Guard
from onfold.report import page
from onfold.serving.gate import Gate, error_response
from onfold.serving.service import Answer, Refusal, Service
from onfold.serving.wire import InferenceRequest, LabelScore, PredictRequest, Problem

_PROBLEMS: dict[int | str, dict[str, Any]] = {status: {"model": Problem} for status in (400, 413, 422, 424, 429)}
_SHUTDOWN_SECONDS = 60
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"


def create_app(guard: Guard, settings: ServeSettings) -> FastAPI:
    service = Service(guard, settings)
    # The interactive docs would load scripts from a CDN.
    app = FastAPI(title="onfold", version=version("onfold"), docs_url=None, redoc_url=None)
    app.add_middleware(
        Gate, api_key=settings.api_key, max_body=settings.max_body, on_done=service.metrics.count_request
    )
    for kind in (Refusal, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_problem)

    def respond(answers: Sequence[Answer], top_k: int | None, function: str | None, batch: bool = True) -> Response:
        logits, flagged, rejected = map(np.array, zip(*answers, strict=True))
        ranked = ranked_labels(logits, rejected, guard.task, top_k, function)
        headers = {"X-Onfold-Flagged": ",".join("true" if flag else "false" for flag in flagged)}
        return JSONResponse(ranked if batch else ranked[0], headers=headers)

    @app.post("/", response_model=list[list[LabelScore]], responses=_PROBLEMS)
    async def classify(body: InferenceRequest, request: Request) -> Response:
        """The Hugging Face Inference API."""
        answers = await service.run(service.answer, service.check(body.texts()), request)
        chosen = body.parameters
        return respond(answers, chosen.top_k if chosen else None, chosen.function_to_apply if chosen else None)

    @app.post("/predict", response_model=list[LabelScore] | list[list[LabelScore]], responses=_PROBLEMS)
    async def predict(body: PredictRequest, request: Request) -> Response:
        """Text Embeddings Inference's route."""
        texts = service.check(body.texts())
        if not all(any(fields(text)) for text in texts):
            raise Refusal(400, "empty", "`inputs` holds an empty text.")
        answers = await service.run(service.answer_whole if body.truncate is False else service.answer, texts, request)
        return respond(answers, None, "none" if body.raw_scores else None, body.is_batch)

    @app.post("/inspect", response_model=list[Inspection], responses=_PROBLEMS)
    async def inspect(body: InferenceRequest, request: Request) -> Response:
        """The guard's verdict beside the undefended model's, with what was repaired."""
        return JSONResponse(list(map(vars, await service.run(guard.inspect, service.check(body.texts()), request))))

    @app.get("/health", responses={503: {"model": Problem}})
    async def health() -> Response:
        service.healthy = service.healthy or await asyncio.to_thread(service.still_works)
        return (
            JSONResponse({"status": "ok"}) if service.healthy else error_response(503, "unhealthy", "The guard fails.")
        )

    @app.get("/info")
    async def info() -> dict[str, Any]:
        source = guard.backbone.source
        return {
            "model_id": Path(source).name if source and Path(source).is_absolute() else source,
            "model_type": {"classifier": {"id2label": dict(enumerate(guard.labels))}},
            "multi_label": guard.task.multi_label,
            "defenses": list(guard.stages.defenses),
            "certificate": guard.certificate,
            "shadow": settings.shadow,
            "max_input_length": guard.backbone.tokenize.limit,
            "max_characters": settings.max_characters,
            "max_client_batch_size": settings.max_batch,
            "max_concurrent_requests": settings.max_waiting,
            "version": app.version,
        }

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        nonce = secrets.token_hex(16)
        policy = f"{_PAGE_POLICY}; script-src 'nonce-{nonce}'"
        html = page.render("playground.html", nonce=nonce, needs_key=bool(settings.api_key))
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    return app


def serve(guard: Guard, settings: ServeSettings) -> None:
    """Run until Ctrl-C or SIGTERM, then finish the requests in flight."""
    app = create_app(guard, settings)
    # Each torch call has to win the interpreter back, and by default another thread keeps it for 5 ms.
    sys.setswitchinterval(2e-4)
    # uvicorn raises the signal again once it has shut down.
    with suppress(KeyboardInterrupt):
        uvicorn.run(
            app, host=settings.host, port=settings.port, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )


async def _as_problem(_request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][: 3 if "parameters" in first["loc"] else 2]))
        message = f"{place}: {first['msg']}. Send JSON as in /openapi.json, with Content-Type: application/json."
        return error_response(422, "validation", message)
    if isinstance(error, HTTPException):
        return error_response(error.status_code, "validation", error.detail)
    return error_response(*error.args)
