"""The software that made a result."""

import os
import platform
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version

from lesutil.base.checkout import source_root


def versions() -> dict[str, str]:
    packages = ("lesutil", "torch", "torchvision", "numpy", "sympy", "matplotlib", "scipy", "pandas", "scikit-learn")
    return {"python": platform.python_version(), **{name: _version(name) for name in packages}}


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # a checkout that runs as `python -m lesutil`
        return "not installed"


def git_commit(digits: int = 10) -> str:
    """The checkout's commit, marked if tracked code differs from it; without git, LESUTIL_COMMIT or "unknown"."""
    if not (source_root() / ".git").exists() or shutil.which("git") is None:
        return os.environ.get("LESUTIL_COMMIT", "unknown")

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(source_root()), *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    changed = git("status", "--porcelain", "--untracked-files=no", "lesutil", "notebooks")
    return (git("rev-parse", f"--short={digits}", "HEAD") or "unknown") + ("+changes" if changed else "")
