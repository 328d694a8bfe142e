"""What the API answers with."""

from datetime import datetime
from typing import Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field

from tosaq.options import Options

JOB_ID = "[0-9a-f]{32}"
ACTIVE = ("queued", "running")


def options_of(job: sa.Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """A job is stored with its scheme. One without dates from when int8 was the default."""
    return {"scheme": "int8", **job.options}


class Failure(BaseModel):
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause and the way out, for people.")
    suggestion: dict[str, Any] | None = Field(
        default=None, description="Options that take that way out, where there are such."
    )


class Problem(Failure):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    fields: dict[str, str] | None = Field(
        default=None, description="What is wrong with each invalid option, by its dotted path."
    )


class Advice(BaseModel):
    options: dict[str, Any] = Field(description="To merge into the job's. A null removes one.")
    sqnr_db: float = Field(description="The weakest figure that the job measured with them.")
    grade: str


class Verdict(BaseModel):
    grade: str = Field(description="good, doubtful, bad or unknown.")
    detail: str
    advice: list[Advice] = Field(default=[], description="Options that were tried, the best first.")


class Progress(BaseModel):
    stage: str
    done: int
    total: int


class Artifact(BaseModel):
    name: str
    size: int
    sha256: str
    url: str


class Job(BaseModel):
    id: str
    parent_id: str | None = Field(description="The job that this one is a rerun of.")
    status: Literal["queued", "running", "succeeded", "failed", "canceled"]
    stage: str | None = Field(description="The last pass or stage that the job reported.")
    progress: Progress | None = Field(description="Of that stage, if it counts its steps.")
    attempt: int = Field(description="How often a worker has started the job.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    model_name: str
    calibration_name: str | None
    evaluation_name: str | None
    options: Options
    error: Failure | None
    verdict: Verdict | None = Field(description="That of report.json, once the job has succeeded.")
    artifacts: list[Artifact]

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        parts = ("model", "calibration", "evaluation")
        names = {f"{part}_name": row.uploads.get(part) for part in parts}
        return cls.model_validate(row._asdict() | names | {"options": options_of(row)})


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")
