"""A request gets the same answer however its bytes arrive, and whatever came before it."""

import asyncio
import contextlib
import http.client
import json
import random
import socket
import time

import pytest

from restante.server.whole_request import WholeRequestParser
from restante.web import rush


def connect(server):
    sock = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def read_answer(file):
    status = int(file.readline().split()[1])
    headers = http.client.parse_headers(file)
    return status, json.loads(file.read(int(headers["content-length"])))


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_requests_on_one_connection_is_answered_in_order(service, seed):
    chance, event_id = random.Random(seed), service.close_poll("p", ["ana"])["event_id"]
    token = f"Authorization: Bearer {service.token('ana')} \r\n"
    ack = json.dumps({"cursor": event_id})
    post = f"POST /v1/inbox/ack HTTP/1.1\r\n{token}"
    chunks = f"Transfer-Encoding: chunked\r\n\r\n{len(ack):x}\r\n{ack}\r\n0\r\n\r\n"
    # Each with its status, and a field that only its answer has.
    kinds = [
        (f"GET /v1/inbox HTTP/1.1\r\n{token}\r\n", 200, "items"),
        (f"GET /v1/inbox HTTP/1.1\r\n{token}authorization: Bearer second\r\n\r\n", 200, "items"),
        (f"GET /v1/polls/p/result?version=1 HTTP/1.1\r\n{token}\r\n", 200, "result"),
        (f"{post}Content-Length: {len(ack)}\r\n\r\n{ack}", 200, "acknowledged_seq"),
        (post + chunks, 200, "acknowledged_seq"),
        ("GET /v1/inbox HTTP/1.1\r\n\r\n", 401, "code"),
        ("GET /healthz HTTP/1.1\r\n\r\n", 200, "status"),
    ]
    with connect(service.deployment.servers[0]) as sock, sock.makefile("rb") as file:
        for _ in range(25):
            sent = chance.choices(kinds, k=chance.choice([1, 1, 2, 3]))
            parts = [text.encode() for text, _, _ in sent]
            if chance.random() < 0.5:
                whole = b"".join(parts)
                cut = chance.randrange(len(whole))
                parts = [whole[:cut], whole[cut:]]
            for part in parts:
                sock.sendall(part)
                time.sleep(chance.choice([0, 0.001, 0.01]))
            for _, status, field in sent:
                answer = read_answer(file)
                assert (answer[0], field in answer[1]) == (status, True)


def test_nothing_of_one_connections_bytes_reaches_the_next():
    parser, whole = (
        WholeRequestParser(),
        b"POST /a?b HTTP/1.1\r\nContent-Length: 2\r\nX: 1\r\n\r\n{}",
    )
    others = [whole[:cut] for cut in range(len(whole))] + [whole + b"GET", whole * 2, b"GET /\0"]
    for other in others:
        assert parser.parse(other) is None
        request = parser.parse(whole)
        assert dict(request.headers) == {"content-length": "2", "x": "1"}
        assert (request.scope["raw_path"], request.scope["query_string"]) == (b"/a", b"b")


def test_an_idle_connection_is_closed_at_its_time_out_or_at_shutdown(deployment):
    with deployment.together():
        brief, patient = deployment.serve(keep_alive_timeout=1), deployment.serve()
    for server in (brief, patient):
        with connect(server) as sock, sock.makefile("rb") as file:
            sock.sendall(b"GET /v1/inbox HTTP/1.1\r\n\r\n")
            assert read_answer(file)[0] == 401
            if server is patient:
                server.terminate()
            assert file.read() == b""
    assert patient.wait() == 0
    assert "grace time" not in patient.output()


def test_a_crowd_whose_first_requests_are_split_or_abandoned_is_answered(service):
    event_id = service.close_poll("crowd", ["ana"])["event_id"]
    body = json.dumps({"cursor": event_id})
    ack = (
        f"POST /v1/inbox/ack HTTP/1.1\r\nAuthorization: Bearer {service.token('ana')}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(connect(service.deployment.servers[0])) for _ in range(60)]
        cuts = random.Random(1).choices(range(1, len(ack) + 1), k=len(crowd))
        for sock, cut in zip(crowd, cuts, strict=True):
            sock.sendall(ack[:cut])
        for sock in crowd[40:]:
            sock.close()
        for sock, cut in zip(crowd[:40], cuts, strict=False):
            sock.sendall(ack[cut:])
        for sock in crowd[:40]:
            with sock.makefile("rb") as file:
                assert read_answer(file)[0] == 200


def test_a_request_that_waits_to_begin_does_not_hold_up_a_shutdown(deployment):
    server = deployment.serve()
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(connect(server)) for _ in range(20)]
        # Answered after the others have been accepted.
        with connect(server) as sock, sock.makefile("rb") as file:
            sock.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert read_answer(file)[0] == 200
        # It wakes to the requests, the signal and its overdue look at the signal all at once.
        server.pause()
        for sock in crowd:
            sock.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        server.terminate()
        time.sleep(0.2)
        server.resume()
        assert server.wait() == 0
    assert "grace time" not in server.output()


@pytest.mark.parametrize("ends", [True, False])
async def test_what_a_rush_put_off_resumes_when_it_ends_or_after_the_longest_delay(ends):
    under_way, resumed = rush.Rush(max_delay=3600 if ends else 0.1), asyncio.Event()
    crowd = [str(number) for number in range(rush.BUSY)]
    for _ in crowd:
        under_way.note("one busy person's", ["ana"])
    under_way.note("crowded", crowd)
    assert under_way.tenants == {"crowded"}
    under_way.put_off("crowded", resumed.set)
    async with asyncio.timeout(10):
        while not resumed.is_set():
            under_way.note("another" if ends else "crowded", crowd)
            await asyncio.sleep(0)
    assert under_way.tenants == {"another" if ends else "crowded"}


def test_the_template_of_the_result_path_is_a_poll_id_like_any_other(service):
    with connect(service.deployment.servers[0]) as sock, sock.makefile("rb") as file:
        token = f"Authorization: Bearer {service.token('ana')}"
        sock.sendall(f"GET /v1/polls/{{poll_id}}/result HTTP/1.1\r\n{token}\r\n\r\n".encode())
        assert read_answer(file)[1]["code"] == "result_not_found"
