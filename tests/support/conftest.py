import contextlib

import pytest

from tests.support.scene import Rig, Scene


@pytest.fixture(scope="package")
def rig(deploy):
    with deploy() as deployment:
        yield Rig(deployment)


@pytest.fixture
def scene(rig):
    scene = Scene(rig)
    with contextlib.closing(scene.tenant):
        yield scene
