"""A wheel of the beamload that is running, for workers that do not have it."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Collection
from importlib import metadata, resources
from pathlib import Path

_PACKAGES = ("transforms", "pipelines", "launchers", "templates")
_WHEEL = "Wheel-Version: 1.0\nGenerator: beamload\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: Path, extras: Collection[str]) -> Path:
    """Packs the imported source, so a checkout and an installed wheel are alike.

    Beam installs a package with no extras, so those wanted become plain requirements.
    """
    version = metadata.version("beamload")
    files = {}
    for package in _PACKAGES:
        root = Path(str(resources.files(f"beamload.{package}")))
        for path in sorted(root.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                files[f"beamload/{package}/{path.relative_to(root).as_posix()}"] = path.read_bytes()

    info = f"beamload-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", "Name: beamload", f"Version: {version}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in _requirements(extras)]
    files[f"{info}/METADATA"] = "".join(f"{header}\n" for header in headers).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    wheel = folder / f"beamload-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _requirements(extras: Collection[str]) -> list[str]:
    wanted = []
    for requirement in metadata.requires("beamload") or []:
        extra = re.search(r"""\s*(?:;|and) extra == ["'](.+)["']$""", requirement)
        if not extra:
            wanted.append(requirement)
        elif extra[1] in extras:
            wanted.append(requirement[: extra.start()])
    return wanted


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
