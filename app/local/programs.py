"""Programs from conda-forge, installed once for each user."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from pathlib import Path

from app.domain.errors import StartupError

POSTGRES = "postgresql 18.*"
VALKEY = "valkey-server 9.*"


def home() -> Path:
    """Where programs and development data live."""
    if chosen := os.environ.get("RESTANTE_HOME"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        # Postgres runs as another user, who cannot enter root's home.
        return Path("/var/lib/restante")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "restante"


def install(spec: str) -> Path:
    """Return the `bin` folder of a conda-forge package such as "prometheus 3.*"."""
    folder = home() / "programs"
    name = re.sub(r"[^\w.]+", "-", spec).strip("-.")
    prefix = folder / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    # Whatever the caller's umask, the user that runs Postgres must be able to read these.
    umask = os.umask(0o022)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing {spec} from conda-forge into {prefix}", file=sys.stderr)
                # Packages embed their own path, so they cannot be built aside and renamed.
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(spec, prefix, folder / "cache"))
                complete.touch()
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise StartupError(
            f"cannot install {spec} into {prefix} ({cause}); "
            "check the network, or set RESTANTE_HOME to a folder you can write to"
        ) from error
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _download(spec: str, prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "repodata", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(
        f"  {len(records)} packages, {sum(r.size or 0 for r in records) >> 20} MiB", file=sys.stderr
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", execute_link_scripts=False)
