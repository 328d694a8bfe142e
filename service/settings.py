"""Every setting of the service. Each is also the environment variable TOSAQ_<NAME>."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import psutil
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tosaq import Limits
from tosaq.runtime.threads import available_cores

Bytes = Annotated[ByteSize, Field(gt=0)]
Words = Annotated[list[str], NoDecode]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOSAQ_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    data_dir: Path = Path("tosaq-data")
    """Holds temporary files, and by default the database and the store."""
    workers: int = Field(default=min(available_cores(), 4), ge=0)
    """Jobs that this process runs at once; 0 serves the API only."""
    cores: PositiveInt = available_cores()
    """Cores that the running jobs share."""
    database_url: str | None = Field(default=None, pattern="^(postgresql|sqlite)://", repr=False)
    """postgresql://USER:PASSWORD@HOST/DATABASE, in place of SQLite in the data directory."""
    store_url: str | None = Field(default=None, pattern="^(s3://|file:///)")
    """s3://BUCKET/PREFIX or file:///FOLDER, in place of a folder in the data directory."""

    api_keys: Words = Field(default=[], repr=False)
    """Bearer keys, separated by commas. Each sees only its own jobs."""
    allow_anonymous: bool = False
    """Listen beyond loopback although there are no keys."""
    allowed_hosts: Words = []
    """Host names, besides localhost, that a service without keys answers to."""
    run_tensorflow: bool | None = None
    """Check a SavedModel's import on TensorFlow. By default, only on loopback without keys."""

    max_upload_bytes: Bytes = ByteSize(2 << 30)
    """The largest request, all its files together. Sizes take units, as in 500MB."""
    max_queued_jobs: PositiveInt = 1000
    """Jobs that may wait at once."""
    max_job_seconds: PositiveFloat = 3600
    """The longest run of a job."""
    max_inspect_seconds: PositiveFloat = 60
    """The longest that POST /inspect may read a model."""
    max_job_memory_bytes: Bytes = ByteSize(min(16 << 30, psutil.virtual_memory().total * 3 // 4))
    """The most resident memory of a job."""
    max_unpacked_bytes: Bytes = ByteSize(Limits.unpacked_bytes)
    """The most that an archive may unpack to."""
    max_archive_entries: PositiveInt = Limits.archive_entries
    """The most entries in an archive."""
    max_graph_ops: PositiveInt = Limits.graph_ops
    """The most ops in a graph."""
    max_nesting: PositiveInt = Limits.nesting
    """The deepest nesting of calls, branches and loops."""
    max_tensor_bytes: Bytes = ByteSize(Limits.tensor_bytes)
    """The largest tensor."""
    max_loop_steps: PositiveInt = Limits.loop_steps
    """The most iterations of a loop on one sample."""

    idle_seconds: float = Field(default=75, gt=0, le=86400)
    """How long a connection may be silent. Keep it above the keep-alive time of any proxy."""
    retention_days: float = Field(default=30, gt=0, le=36500)
    """How long a finished job and its files are kept."""
    drain_seconds: float = Field(default=25, ge=0, le=86400)
    """How long running jobs may go on after SIGTERM, before they return to the queue."""
    store_patience_seconds: float = Field(default=600, ge=0)
    """How long a running job waits for a store that is out of reach."""
    takeover_seconds: float = Field(default=15, ge=2)
    """How long a worker may be silent before others take its jobs."""

    @field_validator("api_keys", "allowed_hosts", mode="before")
    @classmethod
    def _split_at_commas(cls, given: str | list[str]) -> list[str]:
        return (given if isinstance(given, str) else " ".join(given)).replace(",", " ").split()

    def limits(self, api_runs_tensorflow: bool | None = None) -> Limits:
        """TensorFlow runs if we or the API that took the job allow it, and neither forbids it."""
        rulings = {self.run_tensorflow, api_runs_tensorflow} - {None}
        names = (field.name for field in fields(Limits) if field.type is int)
        sizes: dict[str, Any] = {name: int(getattr(self, f"max_{name}")) for name in names}
        return Limits(**sizes, runs_tensorflow=rulings == {True})
