"""Short seeded runs of made-up requests. None may give a fault."""

import random
import subprocess
import sys

from tests.service.harness import STEERED, serving
from tests.service.tiny import MODEL, SAMPLES

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)
# Most requests name a real job. The one that would remove it gets made-up ids only.
CONFIG = """
[[operations]]
exclude-method = "DELETE"
parameters = {{ "path.job_id" = "{job_id}" }}

"""


def test_damaged_multipart_bodies(steered):
    body = (
        b'--b\r\nContent-Disposition: form-data; name="model"; filename="m"\r\n\r\nm\r\n'
        b'--b\r\nContent-Disposition: form-data; name="calibration"; filename="c"\r\n\r\nc\r\n'
        b'--b\r\nContent-Disposition: form-data; name="options"\r\n\r\n{"tags": ["a"]}\r\n--b--\r\n'
    )
    headers, chance = {"content-type": "multipart/form-data; boundary=b"}, random.Random(0)
    for _ in range(300):
        at = chance.randrange(len(body))
        put = bytes(chance.choices(b'\x00\xff\r\n-;="\\*0b', k=chance.randrange(4)))
        damaged = body[:at] + put + body[at + chance.randrange(4) :]
        answer = steered.http.post("/quantize", content=damaged, headers=headers)
        assert answer.status_code in (202, 422), damaged


def test_requests_from_the_openapi_document(tmp_path):
    with serving(tmp_path, STEERED, api_keys="key") as service:
        job = service.wait(service.submit(MODEL, SAMPLES))
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(job_id=job["id"]))
        run = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
                *("--header", "Authorization: Bearer key", "--checks", CHECKS),
                *("--phases", "coverage,fuzzing", "--max-examples", "25", "--seed", "1"),
                *("--generation-database", "none", "--suppress-health-check", "all"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stdout + run.stderr

        made = service.http.get("/jobs?limit=1000").json()["jobs"]
        errors = [service.wait(job["id"])["error"] for job in made]
        assert len(made) > 20
        assert not [error for error in errors if error and error["code"] in ("internal", "crashed")]
        assert not [record for record in service.records() if record["level"] == "error"]
