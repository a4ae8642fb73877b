"""`nox` runs the checks that need only pip. docs/architecture.md lists the others."""

import os
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "uv|venv"
nox.options.reuse_existing_virtualenvs = True

PROJECT = nox.project.load_toml("pyproject.toml")
LIGHT = "s3,obstore,gcs,http,hdf5,image,audio,arrow,hub"
HEAVY = "dask,ray,huggingface,tfds"
HEAVY_TESTS = ["tests/distributed", "tests/frameworks"]

# uv compiles no bytecode, so without this each worker process would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# uv finds local wheels, such as a CPU build of torch, and trusts certificates as pip does.
for ours, pips in (("UV_FIND_LINKS", "PIP_FIND_LINKS"), ("SSL_CERT_FILE", "PIP_CERT")):
    if pips in os.environ:
        os.environ.setdefault(ours, os.environ[pips])


def install(session, extras, *groups):
    session.install("-q", "-e", f".[{extras}]")
    packages = nox.project.dependency_groups(PROJECT, *groups)
    if "test" in groups:
        # s3fs pins botocore, and pip gives up before it finds the boto3 of moto's that matches.
        script = "import botocore; print(botocore.__version__)"
        packages += (f"boto3=={session.run('python', '-c', script, silent=True).strip()}",)
    session.install("-q", *packages)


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
    install(session, "http,image,obstore", "types")
    session.run("mypy")


@nox.session
def tests(session):
    """Everything but the heavy frameworks. Starts moto and fake-gcs-server, and MinIO if found."""
    install(session, LIGHT, "test")
    ignored = [f"--ignore={folder}" for folder in HEAVY_TESTS]
    session.run("pytest", "-q", "-n", "logical", "--dist=worksteal", *ignored, *session.posargs)


@nox.session
def frameworks(session):
    """PyTorch, Dask, Ray, Hugging Face datasets and TFDS. RAGZARR_TORCH picks torch's build."""
    session.install("-q", os.environ.get("RAGZARR_TORCH", "torch"))
    install(session, f"{LIGHT},{HEAVY}", "test", "frameworks")
    session.run("pytest", "-q", *(session.posargs or HEAVY_TESTS))


@nox.session
def package(session):
    """A wheel, and the last commit by git URL, each install and run outside the checkout."""
    root = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        session.install("-q", *PROJECT["build-system"]["requires"])
        session.run("hatchling", "build", "-t", "wheel", "-d", folder, silent=True)
        sources = [str(wheel) for wheel in Path(folder).glob("*.whl")]
        session.install("-q", *sources)
        if shutil.which("git") and (root / ".git").exists():
            sources.append(f"git+{root.as_uri()}")
        for number, source in enumerate(sources):
            with session.chdir(folder):
                session.install("-q", "--force-reinstall", "--no-deps", source)
                session.run("ragzarr", "demo", f"demo{number}")
                session.run("ragzarr", "preview", f"demo{number}", "-o", f"{number}.html")


@nox.session
def bench(session):
    """ragzarr beside its peers, or `-- NAME` for another benchmark; see docs/benchmarking.md."""
    name, *arguments = session.posargs or ["compare"]
    if name.startswith("-") or name in ("local", "buckets"):
        name, arguments = "compare", session.posargs
    if name == "compare":
        install(session, LIGHT, "bench", "peers")
    else:
        install(session, f"{LIGHT},dask,ray", "bench", "frameworks")
    session.run("python", "-m", f"benchmarks.{name}", *arguments)
    if not session.posargs:
        session.run("python", "-m", "benchmarks.memory")
