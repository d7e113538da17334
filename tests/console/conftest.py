import pytest

from tests.harness import SUPPORT
from tests.support.conftest import rig, scene  # noqa: F401


@pytest.fixture
def sign_in(page, scene):  # noqa: F811
    """`sign_in(path, scope)` opens a console page through the sign-in form."""

    def sign_in(path="", scope=SUPPORT, base=scene.rig.main.url):
        page.goto(f"{base}/console{path}")
        page.get_by_label("Support token").fill(scene.tenant.token("sam", scope))
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.set_default_timeout(15_000)
    return sign_in
