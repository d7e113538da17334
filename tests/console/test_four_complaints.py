"""One never listed, one whose retries ran out, one expired, one whose cursor never moved."""

from concurrent.futures import ThreadPoolExecutor


def test_the_api_the_terminal_and_the_console_each_tell_the_four_apart(scene, page, sign_in):
    complaints = scene.four_complaints()
    wanted = ["not_a_recipient", "retries_exhausted", "expired", "not_acknowledged"]

    answers = [scene.read("explain", recipient=c.recipient, poll_id=c.poll) for c in complaints]
    assert [answer["diagnosis"] for answer in answers] == wanted
    assert [answer["replayable"] for answer in answers] == [False, True, False, True]
    for field in ("summary", "next_step"):
        assert len({answer[field] for answer in answers}) == 4

    def in_terminal(complaint):
        arguments = ["explain", complaint.recipient, "--poll", complaint.poll]
        return scene.rig.deployment.run(
            *arguments, "--tenant", scene.tenant.name, url=scene.rig.main.url
        )

    with ThreadPoolExecutor(2) as pool:
        for done, answer in zip(pool.map(in_terminal, complaints), answers, strict=True):
            assert done.returncode == 4, done.stderr
            assert done.stdout.startswith(f"{answer['diagnosis']}: {answer['summary']}")

    sign_in()
    for complaint, answer in zip(complaints, answers, strict=True):
        page.get_by_role("searchbox").fill(complaint.poll)
        page.keyboard.press("Enter")
        page.wait_for_url(f"**/events/{complaint.event_id}")
        page.get_by_placeholder("Recipient id").fill(complaint.recipient)
        page.keyboard.press("Enter")
        assert page.inner_text("#diagnosis") == answer["diagnosis"]
        assert page.inner_text("#summary") == answer["summary"]
        assert page.inner_text("#next-step") == answer["next_step"]
        assert page.locator(".timeline li").count() == len(answer["timeline"])
