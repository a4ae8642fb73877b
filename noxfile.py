"""`nox` runs the checks that need only pip. See the README for the others."""

import os
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_existing_virtualenvs = True

PROJECT = nox.project.load_toml("pyproject.toml")
LIGHT = "s3,gcs,http,hdf5,image,audio,arrow,hub"
HEAVY = "dask,ray,huggingface,tfds"
HEAVY_TESTS = ["tests/distributed", "tests/frameworks"]


def install(session, extras, *groups):
    packages = nox.project.dependency_groups(PROJECT, *groups)
    session.install("-q", "--no-compile", "-e", f".[{extras}]", *packages)


@nox.session
def lint(session):
    """Style on all code, and the order of the import layers."""
    session.install("-q", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", env={"PYTHONPATH": "engine"})


@nox.session
def types(session):
    """Strict mypy on the source."""
    install(session, "http,image", "types")
    session.run("mypy")


@nox.session
def tests(session):
    """Everything but the heavy frameworks. Starts moto and fake-gcs-server, and MinIO if found."""
    install(session, LIGHT, "test")
    ignored = [f"--ignore={folder}" for folder in HEAVY_TESTS]
    session.run("pytest", "-q", "-n", "auto", "--dist", "worksteal", *ignored, *session.posargs)


@nox.session
def frameworks(session):
    """PyTorch, Dask, Ray, Hugging Face datasets and TFDS. RAGZARR_TORCH picks torch's build."""
    session.install("-q", "--no-compile", os.environ.get("RAGZARR_TORCH", "torch"))
    install(session, f"{LIGHT},{HEAVY}", "test", "frameworks")
    session.run("pytest", "-q", *(session.posargs or HEAVY_TESTS))


@nox.session
def package(session):
    """A wheel, and the last commit by git URL, each install and run outside the checkout."""
    root = Path.cwd()
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("pip", "wheel", "-q", "--no-deps", root)
        (wheel,) = Path(folder).glob("*.whl")
        sources = [wheel]
        if shutil.which("git") and (root / ".git").exists():
            sources.append(f"git+{root.as_uri()}")
        for source in sources:
            session.run("pip", "uninstall", "-q", "-y", "ragzarr", silent=True)
            session.install("-q", "--no-compile", str(source))
            session.run("ragzarr", "demo")


@nox.session
def bench(session):
    """`nox -s bench -- NAME [ARGUMENT ...]` runs one benchmark; see docs/performance.md."""
    install(session, f"{LIGHT},dask,ray", "bench", "frameworks")
    chosen = [session.posargs] if session.posargs else [["local"], ["memory"], ["buckets"]]
    for name, *arguments in chosen:
        session.run("python", "-m", f"benchmarks.{name}", *arguments)
