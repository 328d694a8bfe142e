import re

import httpx
import pytest

from tests.service.harness import Process, refusal, serving
from tests.service.tiny import MODEL, SAMPLES

ALICE, BOB = {"Authorization": "Bearer alice"}, {"Authorization": "Bearer bob"}
JOB_ROUTES = [
    "GET ",
    "GET /events",
    "GET /passes",
    "GET /passes/0/diff",
    "GET /passes/0/ir",
    "GET /artifacts/model.tosa",
    "POST /rerun",
    "POST /inspect",
    "POST /cancel",
    "DELETE ",
]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """Without workers, so its jobs stay in the queue."""
    settings = {"api_keys": "alice, bob", "max_upload_bytes": "1MB", "max_queued_jobs": 3}
    with serving(tmp_path_factory.mktemp("keyed"), workers=0, **settings) as service:
        yield service


@pytest.fixture(autouse=True)
def empty_queue(keyed):
    for key in (ALICE, BOB):
        for job in keyed.http.get("/jobs", headers=key).json()["jobs"]:
            keyed.http.delete(f"/jobs/{job['id']}", headers=key)


def guarded_routes(job_id):
    own = [route.replace(" ", f" /jobs/{job_id}").split() for route in JOB_ROUTES]
    return [
        *own,
        ("GET", "/jobs"),
        ("POST", "/quantize"),
        ("POST", "/inspect"),
        ("POST", "/survey"),
        ("GET", "/metrics"),
    ]


def test_these_tests_know_every_route_of_a_job(keyed):
    paths = keyed.http.get("/openapi.json").json()["paths"]
    assert sum(len(paths[path]) for path in paths if "{job_id}" in path) == len(JOB_ROUTES)


@pytest.mark.parametrize(
    "offered", [None, b"Bearer alic", b"Basic alice", b"Bearer", b"Bearer \xe9"]
)
def test_a_key_is_needed(keyed, offered):
    headers = {b"Authorization": offered} if offered else {}
    with httpx.Client(base_url=keyed.url, headers=headers) as stranger:
        for method, path in guarded_routes(keyed.submit(MODEL)):
            answer = stranger.request(method, path)
            assert refusal(answer) == (401, "unauthorized")
            assert answer.headers["www-authenticate"] == "Bearer"


def test_a_key_sees_only_its_own_jobs(keyed):
    same = {"Idempotency-Key": "1"}
    hers, his = keyed.submit(MODEL, None, same), keyed.submit(MODEL, None, same | BOB)
    assert [job["id"] for job in keyed.http.get("/jobs", headers=BOB).json()["jobs"]] == [his]
    for method, path in guarded_routes(hers)[: len(JOB_ROUTES)]:
        assert refusal(keyed.http.request(method, path, headers=BOB)) == (404, "job_not_found")
    assert keyed.job(hers)["status"] == "queued"
    assert "alice" not in keyed.output()


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_need_no_key_and_load_nothing_from_elsewhere(keyed, path):
    with httpx.Client(base_url=keyed.url) as visitor:
        page = visitor.get(path).raise_for_status()
        assert page.headers["content-security-policy"].startswith("default-src 'self';")
        assert page.headers["x-content-type-options"] == "nosniff"
        loaded = re.findall(r'<(?:script|link)[^>]* (?:src|href)="(?!data:)([^"]+)"', page.text)
        assert loaded
        for url in loaded:
            assert "//" not in url and visitor.get(page.url.join(url)).status_code == 200
        assert visitor.get("/page/%2e%2e/settings.py").status_code == 404


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://elsewhere.example"}, "forbidden_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "forbidden_origin"),
        ({"Origin": "null"}, "forbidden_origin"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, "forbidden_host"),
        ({"Host": "127.0.0.1.rebound.example"}, "forbidden_host"),
    ],
)
def test_without_keys_other_sites_are_refused(steered, headers, code):
    for method, path in guarded_routes(steered.submit(MODEL)):
        answer = steered.http.request(method, path, headers=headers)
        assert refusal(answer) == (403, code)
        assert "access-control-allow-origin" not in answer.headers


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_without_keys_our_own_page_is_served(steered, host):
    steered.http.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}).raise_for_status()


def test_listening_beyond_loopback_without_keys_is_refused(tmp_path):
    with Process("serve", tmp_path, host="0.0.0.0", port=0) as refused:
        assert refused.process.wait(60) == 1
        assert "TOSAQ_ALLOW_ANONYMOUS" in refused.output()


def test_a_large_upload_is_refused_by_its_length_or_while_it_streams(keyed):
    assert refusal(keyed.post(bytes(1_000_001))) == (413, "upload_too_large")
    start = b'--b\r\ncontent-disposition: form-data; name="model"; filename="m"\r\n\r\n'
    answer = keyed.http.post(
        "/quantize",
        content=iter([start, *[bytes(100_000)] * 30]),
        headers={"content-type": "multipart/form-data; boundary=b"},
    )
    assert refusal(answer) == (413, "upload_too_large")
    assert not list(keyed.data_dir.glob("s*/*/**/model"))
    assert keyed.post(bytes(999_000)).status_code == 202


def test_a_full_queue_says_when_to_come_back(keyed):
    key = {"Idempotency-Key": "last"}
    *_, last = keyed.submit(MODEL), keyed.submit(MODEL), keyed.submit(MODEL, SAMPLES, key)
    for answer in (keyed.post(MODEL), keyed.http.post(f"/jobs/{last}/rerun")):
        assert refusal(answer) == (429, "queue_full")
        assert int(answer.headers["retry-after"]) > 0
    assert keyed.submit(MODEL, SAMPLES, key) == last
    assert keyed.http.post(f"/jobs/{last}/cancel").json()["status"] == "canceled"
    assert [data["status"] for _, _, data in keyed.events(last)] == ["queued", "canceled"]
    assert keyed.post(MODEL).status_code == 202


def test_without_workers_the_service_is_alive_but_not_ready(keyed):
    assert httpx.get(f"{keyed.url}/healthz").status_code == 200
    assert refusal(httpx.get(f"{keyed.url}/readyz")) == (503, "no_workers")
    assert refusal(keyed.http.post("/inspect", files={"model": MODEL})) == (503, "no_workers")
