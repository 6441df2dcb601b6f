"""The WSGI application."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import threading
from typing import IO, Any

import prometheus_client as prometheus
from flask import Flask, Request, Response, jsonify, request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.routing import Rule

from owca_plugin.api.answers import RecentAnswers
from owca_plugin.errors import BudgetSpent, StoreError
from owca_plugin.face import Face
from owca_plugin.inputs.pipeline import core_count
from owca_plugin.oracle.budget import Budget
from owca_plugin.serve import recognize
from owca_plugin.serve.recognize import Lifetimes, Question
from owca_plugin.serve.upstream import Upstream, failure

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 20_000_000

_RECOGNIZE = re.compile(r"/api/v1/recognition/recognize/?")
_ONLY_READS = re.compile(r"/api/v1/.*/(recognize|verify|detect)/?")


class _InMemoryRequest(Request):
    def _get_file_stream(self, *args: Any, **kwargs: Any) -> IO[bytes]:
        """Werkzeug would spool a large upload to disk, and it holds a face."""
        return io.BytesIO()


class Proxy:
    def __init__(
        self, upstream: Upstream, recent: RecentAnswers, budget: Budget, lifetimes: Lifetimes
    ):
        self._upstream, self._recent = upstream, recent
        self._budget, self._lifetimes = budget, lifetimes
        self._analysing = threading.Semaphore(core_count())
        self._metrics = metrics = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=metrics)
        self._outcomes = prometheus.Counter(
            "owca_recognize", "Recognize requests, by outcome", ["outcome"], registry=metrics
        )
        for outcome in ("reused", "forwarded", "refused"):
            self._outcomes.labels(outcome)
        self._failures = prometheus.Counter(
            "owca_upstream_failures",
            "Recognize requests that the upstream failed",
            registry=metrics,
        )
        self._seconds = prometheus.Histogram(
            "owca_recognize_seconds", "Time to answer a recognize request", registry=metrics
        )
        remembered = prometheus.Gauge("owca_remembered", "Answers held", registry=metrics)
        remembered.set_function(lambda: len(recent))

    def app(self) -> Flask:
        app = Flask(__name__, static_folder=None)
        app.request_class = _InMemoryRequest
        app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
        app.add_url_rule("/healthz", "health", lambda: {"status": "ok"})
        app.add_url_rule("/metrics", "metrics", self._report_metrics)
        app.url_map.merge_slashes = False
        app.url_map.add(Rule("/", endpoint="any"))
        app.url_map.add(Rule("/<path:rest>", endpoint="any"))
        app.view_functions["any"] = self._route
        too_large = f"the request is over the limit of {MAX_BODY_BYTES // 10**6} MB"
        app.register_error_handler(RequestEntityTooLarge, lambda _: failure(413, too_large, 36))
        return app

    def _report_metrics(self) -> Response:
        text = prometheus.generate_latest(self._metrics)
        return Response(text, content_type=prometheus.CONTENT_TYPE_LATEST)

    def _route(self, rest: str = "") -> Response:
        request.get_data()  # kept whole, so that it can be both parsed and forwarded
        if request.method == "POST" and _RECOGNIZE.fullmatch(request.path):
            with self._seconds.time():
                return self._recognize()
        only_reads = request.method in ("GET", "HEAD", "OPTIONS") or (
            request.method == "POST" and _ONLY_READS.fullmatch(request.path)
        )
        try:
            return self._upstream.forward(request)
        finally:
            if not only_reads:
                self._recent.forget()

    def _recognize(self) -> Response:
        question, faces = self._read()
        with self._recent.turn(faces, question and question.context) as turn:
            if question and (reused := turn.reusable()):
                self._outcomes.labels("reused").inc()
                return jsonify(recognize.reused_reply(reused, faces, question.size))
            try:
                self._budget.spend()
            except (BudgetSpent, StoreError) as error:
                self._outcomes.labels("refused").inc()
                return failure(429 if isinstance(error, BudgetSpent) else 503, str(error))
            self._outcomes.labels("forwarded").inc()
            response = self._upstream.forward(request, readable=True, on_unsent=self._budget.refund)
            self._failures.inc(response.status_code >= 500)
            if faces and response.status_code == 200:
                with contextlib.suppress(KeyError, TypeError):  # not the shape that we know
                    reply = response.get_json(force=True, silent=True) or {}
                    recognize.keep_answers(turn, faces, reply, self._lifetimes)
            return response

    def _read(self) -> tuple[Question | None, list[Face]]:
        try:
            if question := recognize.read_question(request):
                with self._analysing:
                    faces = self._recent.faces_in(question.picture)
                is_plain = all(map(recognize.is_upright, faces))
                return question, faces if is_plain and not 0 < question.limit < len(faces) else []
        except Exception as error:  # whatever we can't process, the backend may
            logger.debug("forwarding a request that can't be read: %s", type(error).__name__)
        return None, []
