import itertools

import pytest

from tests.support.s3 import s3_server

_buckets = itertools.count()


@pytest.fixture(scope="session")
def _relay():
    pytest.importorskip("moto")
    with s3_server() as relay:
        yield relay


@pytest.fixture
def s3(_relay, monkeypatch):
    """The relay, with `bucket`, the URL of an empty one, and `files`, its file system."""
    import fsspec

    settings = {"key": "test", "secret": "test", "endpoint_url": _relay.url}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The client's own retries would hide ours.
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr("streamer.io.remote.FIRST_PAUSE_SECONDS", 0.001)
    _relay.files, _relay.bucket = fsspec.filesystem("s3"), f"s3://corpus{next(_buckets)}"
    _relay.files.mkdir(_relay.bucket)
    _relay.faults.clear()
    _relay.ranges.clear()
    return _relay
