import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from restante.gateway import stream_document
from restante.gateway.shapes import Envelope
from tests.harness import OPERATE, PUBLISH
from tests.harness.rows import expire

COMMITTED = json.loads((Path(__file__).parents[2] / "docs/openapi.json").read_text("utf-8"))
# The stream never ends, so generated calls cannot be made to it.
OPERATIONS = [
    (path, method)
    for path, operations in COMMITTED["paths"].items()
    for method in operations
    if path.startswith("/v1/") and path != "/v1/stream" and not path.endswith(".js")
]
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_the_committed_document_is_the_one_served(service):
    assert service.get("/openapi.json").json() == COMMITTED, "run scripts/openapi and read the diff"


def test_the_frames_have_exactly_their_documented_fields(service):
    wrong = service.publish(["ana"])
    expire(service, wrong)
    service.post(f"/v1/events/{wrong['event_id']}/retract")
    service.publish(["ana"], session_id="s", personal={"ana": 1}, silent=True)
    stream = service.stream("ana", token=service.token("ana", ttl=4), query="include=result")
    event_id = service.publish(["ana"])["event_id"]
    stream.until("inbox.gap")
    stream.events(2)
    service.post("/v1/inbox/read", {"event_ids": [event_id]}, sub="ana")
    stream.until("inbox.close")
    models = [
        stream_document.ReadyFrame,
        stream_document.GapFrame,
        Envelope,
        stream_document.ReadFrame,
        stream_document.CloseFrame,
    ]
    # The second notification has only the fields that all have.
    for frame, model in zip(stream.frames[:3] + stream.frames[4:], models, strict=True):
        assert frame.data.keys() == model.model_fields.keys()
        model.model_validate(frame.data)


def test_the_page_shows_the_routes_and_loads_nothing_from_elsewhere(service, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{service.url}/docs")
    page.get_by_text("/v1/polls/{poll_id}/close").wait_for()
    assert all(url.startswith((service.url, "data:", "blob:")) for url in requested), requested


def authorize_as_the_page_says(deployment, page):
    page.goto(f"{deployment.serve().url}/docs")
    command = shlex.split(page.locator(".info pre code").inner_text())
    token = deployment.run(*command[1:]).stdout.strip()
    page.locator(".auth-wrapper > .authorize").click()
    page.locator(".auth-container input").wait_for()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")
    page.locator(".btn-done").click()


def execute(page, operation, event_id=None):
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    block.locator(".try-out__btn").click()
    if event_id:
        block.get_by_placeholder("event_id").fill(event_id)
    with page.expect_response(lambda response: "/v1/" in response.url) as call:
        block.locator(".execute").click()
    assert call.value.ok, (operation, call.value.text())
    block.locator(".opblock-summary-control").click()
    return call.value


def test_a_token_pasted_into_authorize_marks_the_example_read(deployment, page):
    authorize_as_the_page_says(deployment, page)
    assert execute(page, "mark_read").json() == {"unread_count": 0}


@pytest.mark.slow
@pytest.mark.timeout(600)  # The page takes about 50 s of CPU, shared with the other tests.
def test_every_example_on_the_page_works_from_top_to_bottom(deployment, page):
    authorize_as_the_page_says(deployment, page)
    answers = {}
    for path, method in OPERATIONS:
        name = COMMITTED["paths"][path][method]["operationId"]
        made_by = "publish_event" if name == "retract" else "close_poll"
        event_id = answers[made_by].json()["event_id"] if "{event_id}" in path else None
        answers[name] = execute(page, name, event_id)
    assert answers["read_result"].json()["personal"] == {"rank": 2}
    assert len(answers["list_inbox"].json()["items"]) == 1


@pytest.fixture(scope="module")
def fuzzed(shared_deployment):
    tenant = shared_deployment.tenant()
    return SimpleNamespace(
        url=tenant.url,
        schema=schemathesis.openapi.from_dict(COMMITTED),
        token=tenant.token("ana", [PUBLISH, OPERATE]),
        known={"poll_id": "p", "event_id": tenant.close_poll("p", ["ana"])["event_id"]},
    )


@pytest.mark.parametrize(
    "examples", [20, pytest.param(300, marks=[pytest.mark.slow, pytest.mark.timeout(600)])]
)
@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_generated_calls_get_documented_answers_and_never_a_500(fuzzed, path, method, examples):
    operation = fuzzed.schema[path][method]

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]), st.booleans())
    def call(case, existing):
        # Random ids and tenants would seldom get past a 403 or a 404.
        case.headers.pop("Restante-Tenant", None)
        if existing:
            case.path_parameters.update(
                {key: fuzzed.known.get(key, "s") for key in case.path_parameters}
            )
        headers = {"Authorization": f"Bearer {fuzzed.token}"}
        case.call_and_validate(base_url=fuzzed.url, headers=headers, checks=CHECKS)

    call()
