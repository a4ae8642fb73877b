"""Where a run writes. Each place is a fresh folder or prefix, which is all that it removes."""

import os
import re
import shutil
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

from benchmarks import restore_environment
from tests.support import servers
from tests.support.delay import delayed

PREFIX = "ragzarr-bench-"
MEMORY, MEMORY_BYTES = "/dev/shm", 8 * 2**30  # MinIO keeps what is deleted for some minutes

# A user's own settings, which would turn a library away from MinIO, or spoil its signature.
_LEADS_ELSEWHERE = re.compile(r"(?i)\w+_PROXY|AWS_(\w*PROFILE|\w+_TOKEN|REGION|ENDPOINT\w*)")


class UnusableError(Exception):
    """A place cannot be used, for the reason given."""


@dataclass(frozen=True)
class Folder:
    root: str
    bucket = None

    def files(self, path):
        return [file for file in Path(path).rglob("*") if file.is_file()]

    def size(self, path):
        return sum(file.stat().st_size for file in self.files(path))

    def remove(self, path):
        if os.path.exists(path):
            shutil.rmtree(path)


@dataclass(frozen=True)
class Bucket:
    """Credentials are in the environment, where every library finds them."""

    root: str
    endpoint: str | None
    region: str

    @property
    def bucket(self):
        return self

    @property
    def s3fs_options(self):
        return {"endpoint_url": self.endpoint} if self.endpoint else {}

    @property
    def object_store_options(self):
        """For the Rust crate under Lance and obstore."""
        options = {"aws_region": self.region, "allow_http": "true"}
        return options | ({"aws_endpoint": self.endpoint} if self.endpoint else {})

    def _pages(self, path):
        """By prefix, since fsspec would take some characters of a path as a pattern."""
        name, _, prefix = path.removeprefix("s3://").partition("/")
        with closing(_session(self).create_client("s3", endpoint_url=self.endpoint)) as client:
            pages = client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=name, Prefix=f"{prefix}/"):
                if "Contents" in page:
                    yield client, name, page["Contents"]

    def size(self, path):
        return sum(each["Size"] for _, _, objects in self._pages(path) for each in objects)

    def remove(self, path):
        for client, name, objects in self._pages(path):
            keys = [{"Key": each["Key"]} for each in objects]
            if errors := client.delete_objects(Bucket=name, Delete={"Objects": keys}).get("Errors"):
                raise UnusableError(f"{path} could not be removed: {errors[0]['Message']}")


@cache
def _session(bucket):
    """A new one is slow to make its first client. It keeps the credentials that it first finds."""
    import botocore.session

    return botocore.session.get_session()


def lacking(kind):
    """Why this machine has no such place, if it has none."""
    return servers.NO_MINIO if kind in ("minio", "delayed") and not servers.MINIO else None


@contextmanager
def folder(parent=None):
    try:
        fresh = tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent)
    except OSError as error:
        raise UnusableError(f"no folder can be made in {parent}: {error.strerror}") from error
    with fresh as root:
        yield Folder(os.path.abspath(root))


@cache
def in_memory():
    """Whether there is room for MinIO's data in memory, where the disk's speed plays no part."""
    return os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > MEMORY_BYTES


@contextmanager
def minio(*, delay):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        for name in filter(_LEADS_ELSEWHERE.fullmatch, list(os.environ)):
            del os.environ[name]
        with mock.patch.object(tempfile, "tempdir", MEMORY if in_memory() else tempfile.tempdir):
            options = stack.enter_context(servers.minio())
        if delay:
            options = stack.enter_context(delayed(options))
        yield Bucket(f"s3://{servers.BUCKET}/bench", options["endpoint_url"], "us-east-1")


@contextmanager
def own_bucket(url, endpoint):
    # Libraries differ on "#", "?", "%" and "..", so one of them might write outside the prefix.
    if not re.fullmatch(r"s3://[\w.-]+(/[\w=-][\w.=-]*)*/?", url, re.ASCII):
        raise UnusableError(
            f"{url!r} must be s3://bucket or s3://bucket/prefix, in letters, digits and _ . = -"
        )
    from botocore.exceptions import BotoCoreError, ClientError

    with mock.patch.dict(os.environ):
        try:
            place = _sign_in(f"{url.rstrip('/')}/{PREFIX}{uuid.uuid4().hex}", endpoint)
            place.size(place.root)
        except (BotoCoreError, ClientError, ValueError) as error:
            raise UnusableError(f"{url} cannot be listed: {error}") from error
        try:
            yield place
        finally:
            try:
                place.remove(place.root)
            except (BotoCoreError, ClientError) as error:
                raise UnusableError(f"{place.root} could not be removed: {error}") from error


def _sign_in(root, endpoint):
    """Follows botocore's chain once, since the peers know only parts of it."""
    import botocore.session
    from botocore.exceptions import NoCredentialsError

    restore_environment()
    session = botocore.session.get_session()
    if not (credentials := session.get_credentials()):
        raise NoCredentialsError
    keys = credentials.get_frozen_credentials()
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    os.environ.update(
        AWS_ACCESS_KEY_ID=keys.access_key,
        AWS_SECRET_ACCESS_KEY=keys.secret_key,
        AWS_DEFAULT_REGION=region,
        **({"AWS_SESSION_TOKEN": keys.token} if keys.token else {}),
    )
    return Bucket(root, endpoint or os.environ.get("AWS_ENDPOINT_URL"), region)
