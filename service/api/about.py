"""The routes that tell of the service itself: what it can do, and how it is doing."""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from service.api.access import Shared, identify
from service.api.problems import Refusal, require_workers
from service.backend import Backend
from service.schemas import ACTIVE
from tosaq.options import Options

router = APIRouter(tags=["service"])


@router.get("/options")
def options_schema() -> dict[str, Any]:
    """The JSON schema of a job's options."""
    return Options.model_json_schema()


@router.get("/passes")
def registered_passes() -> dict[str, Any]:
    """The registered passes and pipelines."""
    from tosaq import catalog  # loads the compiler, which no other route needs

    return catalog.describe_passes()


@router.get("/ops")
def supported_ops() -> dict[str, Any]:
    """The source ops that can be converted."""
    from tosaq import catalog

    return catalog.describe_ops()


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "alive"}


@router.get("/readyz")
def ready(request: Request, backend: Shared) -> dict[str, str]:
    """Whether a job sent now would run: checks the database, the store and the workers."""
    if request.app.state.draining.is_set():
        raise Refusal(503, "draining", "This process is shutting down. Use another.")
    require_workers(backend)
    backend.store.check()
    return {"status": "ready"}


@router.get("/metrics", dependencies=[Depends(identify)], response_class=PlainTextResponse)
def metrics(backend: Shared) -> Response:
    """Prometheus metrics. They come from the database, so any API process tells of all workers."""
    registry = CollectorRegistry()
    registry.register(_Metrics(backend))
    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


class _Metrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> list[Metric]:
        jobs, alive = self._backend.jobs, self._backend.heartbeats.alive()
        active = [
            GaugeMetricFamily(f"tosaq_jobs_{status}", f"Jobs now {status}.", jobs.count(status))
            for status in ACTIVE
        ]
        workers = GaugeMetricFamily("tosaq_workers", "Live worker processes.", sum(alive.values()))
        outcome = ["status", "code"]
        finished = CounterMetricFamily("tosaq_jobs_finished", "Jobs by outcome.", labels=outcome)
        spans = SummaryMetricFamily("tosaq_job_seconds", "Run time by outcome.", labels=outcome)
        stages = SummaryMetricFamily(
            "tosaq_stage_seconds", "Time in the queue and in each pass.", labels=["stage"]
        )
        for kind, name, times, seconds in jobs.totals():
            if kind == "outcome":
                finished.add_metric(name.split(":", 1), times)
                spans.add_metric(name.split(":", 1), times, seconds)
            else:
                stages.add_metric([name], times, seconds)
        return [*active, workers, finished, spans, stages]
