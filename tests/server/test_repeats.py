"""A publisher's flood gets one refusal again and again, and nobody else gets it."""

import asyncio
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from restante.domain.errors import Problem
from restante.server.refusals import Refusals
from restante.server.repeats import Repeats
from restante.server.whole_request import WholeRequestParser
from restante.settings import Settings
from restante.web.error_log import ErrorLog
from restante.web.responses import problem_response
from tests.harness import PUBLISH, async_wait_for, wait_for
from tests.harness.rows import count

BODY = json.dumps({"type": "t", "recipients": ["ana"]}).encode()
# A lock would send the publishes to wait elsewhere. This keeps their batch running.
SLOW_WRITES = """
create table public.gate as select;
create function public.wait_at_gate() returns trigger language plpgsql as $$
begin
    while exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
    return null;
end $$;
create trigger wait before insert on restante.events execute function public.wait_at_gate()"""


@pytest.fixture
def server(deployment):
    return deployment.serve("api", database_timeout=12, max_error_logs=1)


class Publisher:
    """One connection, whose requests each arrive in one piece."""

    def __init__(self, server, token, tenant):
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
        self.connection.connect()
        self.headers = {"Authorization": f"Bearer {token}", "Restante-Tenant": tenant}

    def publish(self, **headers):
        fields = {**self.headers, "Content-Length": len(BODY), **headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.connection.sock.sendall(f"POST /v1/events HTTP/1.1\r\n{lines}\r\n".encode() + BODY)
        with http.client.HTTPResponse(self.connection.sock) as answer:
            answer.begin()
            return answer.status, answer.headers, json.load(answer)


def test_a_standing_refusal_is_whole_counted_and_only_for_its_caller(deployment, server):
    tenant, neighbour = deployment.tenant(), deployment.tenant()
    token = tenant.token("product", f"{PUBLISH} restante:any-tenant")
    deployment.sql(SLOW_WRITES)
    publishers, accepted, refusals = [], [], []

    def publisher(token=token, name=tenant.name):
        publishers.append(Publisher(server, token, name))
        return publishers[-1]

    def is_refused():
        call = pool.submit(publisher().publish)
        try:
            refusals.append(call.result(0.5))
        except TimeoutError:
            accepted.append(call)
        return refusals

    with ThreadPoolExecutor(30) as pool:
        try:
            wait_for(is_refused)
            flood, stranger = publisher(), publisher(token="no.such.token")
            for number in range(6):
                refusals += [flood.publish(**{"Idempotency-Key": f"{number}-{n}"}) for n in "abc"]
                assert stranger.publish()[0] == 401
                others = pool.submit(publisher(name=neighbour.name).publish)
                accepted.append(others)
            refusals.append(flood.publish(Connection="close"))
            assert flood.connection.sock.recv(1) == b""
        finally:
            deployment.sql("delete from public.gate")
        # One that was slow to be refused is among these, and is no neighbour's.
        assert {call.result()[0] for call in accepted[-6:]} == {201}
        refusals += [call.result() for call in accepted if call.result()[0] != 201]

    for status, headers, problem in refusals:
        assert (status, headers["Retry-After"], problem["code"]) == (503, "1", "overloaded")
        assert headers["X-Request-Id"] == problem["request_id"]

    def logged():
        lines = deployment.logs(server)
        ids = {problem["request_id"] for _, _, problem in refusals}
        own = [line for line in lines if line.get("request_id") in ids]
        assert {line["request_id"] for line in own} == ids
        return sum(line.get("count", "method" in line) for line in own)

    wait_for(lambda: logged() == len(refusals))
    assert count(neighbour, "events") == 6
    wait_for(lambda: publishers[0].publish()[0] == 201)
    for each in publishers:
        each.connection.close()


def request(line="POST /v1/events", token="a", more=""):
    text = f"{line} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n{more}\r\n"
    return WholeRequestParser().parse(text.encode())


@pytest.fixture
def repeats():
    settings = Settings.model_construct(prompt_refusals=1, refusal_delay=2)
    log = ErrorLog(1)
    repeats = Repeats(Refusals(settings), log)

    def refuse(seconds):
        request_id = log.record(None, 503, "overloaded")
        response = problem_response(Problem(503, "overloaded", ""), request_id)
        repeats.let_stand(request(), response, seconds)
        return response

    repeats.refuse = refuse
    return repeats


async def test_a_refusal_stands_only_in_a_flood_for_one_caller_and_for_its_time(repeats):
    repeats.refuse(0)
    assert not repeats.find(request())
    response = repeats.refuse(0)
    assert repeats.find(request(more="Idempotency-Key: k\r\n")).response is response
    assert not repeats.find(request(token="b"))
    assert not repeats.find(request(more="Restante-Tenant: other\r\n"))
    assert not repeats.find(request("GET /v1/events"))
    assert not repeats.find(request("POST /v1/polls/p/close"))
    await asyncio.sleep(0.01)
    assert not repeats.find(request())


async def test_a_refusal_ends_with_its_request_id_and_another_can_follow(repeats):
    for _ in range(2):
        _, response = repeats.refuse(60), repeats.refuse(60)
        assert repeats.find(request()).response is response
        await async_wait_for(lambda: not repeats.find(request()))


async def test_repeats_past_the_prompt_ones_are_held_back_and_then_sent(repeats):
    sent, first = [], asyncio.get_running_loop().create_future()
    repeats.add(lambda: asyncio.get_running_loop().call_soon(lambda: first.set_result(len(sent))))
    for number in range(9):
        repeats.add(lambda number=number: sent.append(number))
    assert await first == 2
    await async_wait_for(lambda: sorted(sent) == list(range(9)))
