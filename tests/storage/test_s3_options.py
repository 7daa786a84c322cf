"""No test here makes a client for AWS itself: where there is no endpoint, Arrow's filesystem is a mock."""

import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import petaudio
from petaudio.storage import s3 as opening
from petaudio.storage.files import Storage
from petaudio.storage.retries import RetryPolicy
from tests.storage.servers import ForwardingProxy, Handler, Server


@pytest.mark.parametrize("bypassed", [False, True])
def test_the_proxy_of_the_environment_is_used_unless_no_proxy_says_otherwise(s3, monkeypatch, bypassed):
    bucket, options = s3
    Storage(options).write(f"{bucket}/a", b"content")
    with ForwardingProxy(options["endpoint_url"]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "localhost")
        assert Storage(options | {"attempts": 1}).read(f"{bucket}/a") == b"content"
    assert [method for method, _, _ in proxy.requests] == ([] if bypassed else ["HEAD", "GET"])


def test_options_that_ask_for_nothing_beyond_arrow_need_no_s3fs(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    bucket, options = s3
    client = {"aws_access_key_id": options.pop("key"), "aws_secret_access_key": options.pop("secret"), "verify": True}
    storage = Storage(options | {"client_kwargs": client, "requester_pays": False, "use_listings_cache": False})
    storage.write(f"{bucket}/a", b"content")
    assert storage.read(f"{bucket}/a") == b"content"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"profile": "lab"}, "'profile'.*install s3fs.*AWS_PROFILE"),
        ({"requester_pays": True}, "'requester_pays'.*install s3fs"),
        ({"config_kwargs": {"proxies": {"http": "http://127.0.0.1:1"}}}, "install s3fs.*HTTPS_PROXY"),
        ({"client_kwargs": {"verify": False}}, "'verify'.*install s3fs"),
    ],
)
def test_an_option_that_needs_s3fs_says_so(s3, monkeypatch, option, message):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(petaudio.PetaudioError, match=message):
        petaudio.open_dataset(f"{s3[0]}/d", storage_options=s3[1] | option)


def test_s3fs_is_given_the_options_in_its_own_places(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", SimpleNamespace(S3FileSystem=SimpleNamespace))
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    options = {"profile": "lab", "requester_pays": True, "verify": "ca.pem", "config_kwargs": {"read_timeout": 9}}
    made = opening.open_s3("bucket", options, RetryPolicy(timeout_seconds=4, attempts=2))
    assert (made.profile, made.requester_pays, made.use_listings_cache) == ("lab", True, False)
    assert made.client_kwargs == {"region_name": "eu-west-3", "verify": "ca.pem"}
    config = made.config_kwargs
    assert (config["connect_timeout"], config["read_timeout"], config["retries"]["total_max_attempts"]) == (4, 9, 2)


@pytest.mark.parametrize(("status", "told", "region"), [(301, "eu-west-3", "eu-west-3"), (503, None, "cn-north-1")])
def test_a_bucket_is_looked_for_from_the_region_of_the_environment(monkeypatch, status, told, region):
    class Endpoint(Handler):
        def do_HEAD(self):
            self.server.requests.append(self.path)
            self.answer(status, {"x-amz-bucket-region": told} if told else {})

    assert opening._aws_endpoint("cn-north-1") == "https://s3.cn-north-1.amazonaws.com.cn"
    monkeypatch.setenv("AWS_REGION", "cn-north-1")
    with Server(Endpoint) as server, mock.patch.object(opening, "fs") as arrow:
        monkeypatch.setattr(opening, "_aws_endpoint", lambda region: f"{server.url}/{region}")
        opening.open_s3("bucket", {}, RetryPolicy())
    assert server.requests == ["/cn-north-1/bucket"] and not arrow.resolve_s3_region.called
    assert arrow.S3FileSystem.call_args.kwargs["region"] == region


@pytest.mark.parametrize(
    ("status", "remedy"), [(403, "give credentials"), (503, "try again later"), (301, "region_name")]
)
def test_what_s3_answers_gets_its_own_remedy(web, status, remedy):
    web.status_of = lambda path: status
    options = {"key": "test-key", "secret": "test-secret", "endpoint_url": web.url, "region_name": "us-east-1"}
    with pytest.raises(petaudio.PetaudioError, match=f"cannot look up s3://bucket/d: .*{remedy}"):
        petaudio.open_dataset("s3://bucket/d", storage_options=options | {"attempts": 1})
