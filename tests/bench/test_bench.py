"""The benchmark measures what it says. Nothing here asserts a speed."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from bench import BenchError, results
from bench.__main__ import main
from bench.audience import Audience, labels
from bench.calls import HOST, Answers, connect, request
from bench.report import targets_table
from bench.results import Options, Result
from bench.run import SCENARIOS
from bench.servers import sql
from bench.servers.peers import NCHAN_MODULE, BareSockets
from bench.streams import Crowd
from tests.harness import require

ROOT = Path(__file__).parents[2]


def fanout_result(started_at, **medians):
    result = Result("fanout", Options(), "a machine", "abc", started_at)
    for subject, median in medians.items():
        for sample in (median - 1, median, median * 10):
            result.add("fan-out", subject, sample)
    return result


@pytest.fixture
def floor(tmp_path):
    with ExitStack() as stack:
        yield BareSockets(tmp_path, stack)


def run_quickly(folder, *arguments):
    require("nginx")
    if not (NCHAN_MODULE.exists() or os.environ.get("CI")):
        pytest.skip("Nchan is not installed")
    command = [sys.executable, "-m", "bench", "--quick", "--out", folder, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {result.scenario: result for result in results.load(folder / "results.json")}


def assert_payloads_match(result):
    sizes = [s for s in result.series if s.unit == "bytes" and s.subject == "nchan"]
    assert sizes
    for theirs in sizes:
        ours = result.find(theirs.measure, "restante")
        assert theirs.median == pytest.approx(ours.median, rel=0.2), theirs.measure


@pytest.mark.slow
def test_quick_mode_delivers_the_whole_job_and_a_fan_out_on_every_server(tmp_path):
    measured = run_quickly(tmp_path, "result", "fanout")

    assert list(measured) == ["result", "fanout"]
    for server in Options().servers:
        assert 0 < measured["fanout"].find("fan-out", server).client_share < 1
    assert_payloads_match(measured["result"])
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_quick_mode_delivers_every_event_in_every_scenario_on_every_server(tmp_path):
    measured = run_quickly(tmp_path)

    assert list(measured) == list(SCENARIOS)
    for scenario, measure in (("fanout", "fan-out"), ("storm", "storm")):
        for server in Options().servers:
            assert 0 < measured[scenario].find(measure, server).client_share < 1
    for scenario in ("result", "fetch", "inbox"):
        assert_payloads_match(measured[scenario])
    wal = measured["wal"]
    parts = sum(series.median for series in wal.series if series.measure.startswith("of which"))
    assert parts == pytest.approx(wal.find("WAL per delivery", "restante").median, rel=0.1)
    assert measured["tally"].find("without the last value", "30").samples == [0]
    assert measured["joins"].find("refused", "restante").samples == [0]
    assert len(measured["joins"].find("join to state", "restante").samples) == 30
    soak = measured["soak"]
    assert soak.find("losses", "restante").samples == [0]
    assert soak.find("streams ended by a gateway", "restante").median > 0
    assert set(soak.find("subscriptions beyond the node count", "restante").samples) == {0}
    assert "not measured" not in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_last_release_and_a_busy_deployment_get_rows_of_their_own(tmp_path):
    run_quickly(tmp_path, "fetch", "history", "--servers", "restante,released,nchan", "--busy")

    report = (tmp_path / "results.md").read_text()
    assert "Beside the last release, `fetch`" in report
    assert "Beside the last release, `history`" in report
    assert "inbox rows and a busy neighbour" in report
    assert "the neighbour's call to client" in report
    assert "not measured" not in report


@pytest.mark.parametrize("frame", [b"id: %d\ndata: %b\n\n", b"data: %b\nid: %d\n\n"])
async def test_the_client_finds_a_frames_id_before_or_after_its_data(frame):
    (stream,) = Crowd(1).streams
    for number, data in enumerate((b"first", b"second", b"third")):
        stream.buffer += frame % ((number, data) if frame.startswith(b"id") else (data, number))

    found = [stream.id_at(stream.buffer.index(data)) for data in (b"first", b"second", b"third")]
    assert found == [b"0", b"1", b"2"]


@pytest.mark.parametrize("expected", [True, False])
async def test_a_refusal_fails_the_run_unless_the_scenario_expects_refusals(expected):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(refuse, HOST)
    async with server, connect(server.sockets[0].getsockname()[1]) as pool:
        if expected:
            refusals = Answers(2)
            for _ in range(2):
                pool.send(request("GET", "/"), pytest.fail, lambda _: refusals.add(b""))
            await pool.collect(refusals)
            assert len(refusals.bodies) == 2
        else:
            with pytest.raises(BenchError, match="answered with 503"):
                await pool.call([request("GET", "/")])


@pytest.mark.parametrize("arrived", ["a", "aab", "ba"], ids=["lost", "repeated", "misordered"])
async def test_the_client_notices_a_wrong_delivery(floor, arrived):
    label = {"a": next(labels), "b": next(labels)}
    audience = Audience(floor, ["ana", "bo"])
    async with audience.connected(), connect(floor.port) as publisher:
        for recipient, letters in (("ana", "ab"), ("bo", arrived)):
            for letter in letters:
                audience.crowd.expect(label[letter], 1)
                await publisher.call([floor.event_request(recipient, label[letter])])
                await audience.crowd.arrival()
        with pytest.raises(BenchError, match="stream 1 should have had"):
            audience.crowd.check(lambda _: [label["a"], label["b"]])


async def test_the_client_notices_at_once_when_a_server_dies(floor):
    audience = Audience(floor, ["ana"])
    with pytest.raises(BenchError, match="ended stream 0"):
        async with audience.connected():
            audience.crowd.expect(next(labels), 1)
            await asyncio.to_thread(floor.process.kill)
            await audience.crowd.arrival()


@pytest.mark.parametrize(
    ("ours", "verdicts"),
    [
        (125, "2×: met | 1.25×: met"),
        (200, "2×: met | 1.25×: **missed**"),
        (201, "2×: **missed** | 1.25×: **missed**"),
    ],
)
def test_a_target_is_judged_on_the_ratio_of_medians(ours, verdicts):
    assert verdicts in targets_table([fanout_result("2027-01-05", restante=ours, nchan=100)])


@pytest.mark.parametrize(
    ("scenario", "measure", "unit", "ours", "verdict"),
    [
        ("storm", "storm", "ms", 109, "met"),
        ("storm", "storm", "ms", 111, "**missed**"),
        ("throughput", "sustained", "events/s", 200, "met"),
        ("throughput", "sustained", "events/s", 90, "**missed**"),
    ],
)
def test_a_figure_a_tenth_worse_than_the_last_releases_is_a_miss(
    scenario, measure, unit, ours, verdict
):
    result = Result(scenario, Options(("restante", "released")), "a machine", "abc", "2027-01-05")
    result.add(measure, "restante", ours, unit)
    result.add(measure, "released", 100, unit)
    assert f"| 1.1×: {verdict} |" in targets_table([result])


@pytest.mark.parametrize(
    ("wal", "growth", "behind", "misses"),
    [([312, 312], 0, 0, 0), ([312, 312], 0, 1, 1), ([312, 312], 2000, 0, 1), ([312, 900], 0, 0, 2)],
)
def test_a_tally_misses_its_targets_if_anything_grows_or_anyone_is_behind(
    wal, growth, behind, misses
):
    result = Result("tally", Options(), "a machine", "abc", "2027-01-05")
    result.add("WAL per write", "10", 312, "bytes")
    for size in wal:
        result.add("WAL per write", "4,000", size, "bytes")
    result.add("writes", "4,000", 5, "writes/s")
    result.add("gateway's growth", "4,000", growth, "KiB")
    result.add("of which in the second half", "4,000", growth / 2, "KiB")
    result.add("without the last value", "4,000", behind, "streams")
    assert targets_table([result]).count("**missed**") == misses


def test_a_merged_report_never_takes_a_ratio_across_two_runs(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    results.save([fanout_result("2027-01-05", restante=300, nchan=100, ntfy=900)], runs / "b.json")
    results.save([fanout_result("2027-01-06", restante=120, nchan=80)], runs / "a.json")

    done = CliRunner().invoke(main, ["report", "--out", str(tmp_path)])

    assert "**1.50×** Nchan in memory (120 ms against 80 ms)" in done.stdout
    assert "ntfy: not measured | faster: not judged" in done.stdout
    assert len(json.loads((tmp_path / "results.json").read_text())) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--servers", "restante,nginx"], "'nginx' is not one of"),
        (["idle", "--servers", "nchan"], "idle measures only restante"),
        (["--setting", "chunk=1"], "chunk is not a setting"),
        (["--postgres", "fsync"], "'fsync' is not NAME=VALUE"),
        (["report"], "no run is saved"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(tmp_path, arguments, cause):
    done = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path)])
    assert done.exit_code != 0
    assert cause in done.stderr


def test_a_check_is_planned_for_its_recipients_however_often_it_runs(deployment):
    with sql.connect(deployment.database_url) as database:
        for _ in range(20):
            database.execute(sql.COUNT_UNDELIVERED, [["a", "b"]])
        assert database.execute("select statement from pg_prepared_statements").fetchall() == []
