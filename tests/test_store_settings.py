"""Each cloud's usual variables are understood, wrong ones change nothing, and no message shows a secret."""

import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote

import pytest
from azure.storage.blob import generate_container_sas

from driver import Rawflow, finish, node
from proxy import Fault
from stores import ACCOUNT, SECRET, Store

WRONG = b64encode(b"a key that the server does not know").decode()

AZURE_SETTINGS = {
    "connection_string": "CONNECTION_STRING=AccountName={account};AccountKey={key};BlobEndpoint={url}",
    "connection_string_with_sas": "CONNECTION_STRING=BlobEndpoint={url};SharedAccessSignature={sas}",
    "command_line": "ACCOUNT={account} KEY={key} ENDPOINT={url}",
    "libraries": "ACCOUNT_NAME={account} ACCOUNT_KEY={key} ENDPOINT={url}",
    "sas": "ACCOUNT={account} SAS_TOKEN={sas} ENDPOINT={url}",
}


def refused(rawflow: Rawflow, url: str, *secrets: str) -> str:
    """Runs a job with a local sink and that URL, which must fail, change nothing and keep the secrets."""
    rawflow.put("in.csv", "id\n1\n")
    sinks = {"local": node("dsv", "out/rows.csv", "t"), "remote": node("dsv", url, "t")}
    status, said = finish(rawflow.start("run", rawflow.job_of({"t": node("dsv", "in.csv")}, sinks), "--log=debug"))
    assert status in (1, 2) and "error: " in said and "has a bug" not in said, said
    assert not [secret for secret in secrets if secret in said or quote(secret, safe="") in said], said
    assert not (rawflow.folder / "out").exists(), said
    assert not rawflow.litter()
    return said


@pytest.mark.parametrize("store", ["azure"], indirect=True)
@pytest.mark.parametrize("style", AZURE_SETTINGS)
def test_azure_variables(rawflow: Rawflow, store: Store, style: str) -> None:
    def use(key: str) -> list[str]:
        expiry = datetime.now(UTC) + timedelta(hours=1)
        sas = generate_container_sas(ACCOUNT, store.bucket, key, permission="rwdl", expiry=expiry)
        settings = AZURE_SETTINGS[style].format(account=ACCOUNT, key=key, sas=sas, url=f"{store.proxy.url}/{ACCOUNT}")
        for name, _, value in (setting.partition("=") for setting in settings.split()):
            rawflow.env[f"AZURE_STORAGE_{name}"] = value
        return [key, parse_qs(sas)["sig"][0], "sig="]

    del rawflow.env["AZURE_STORAGE_CONNECTION_STRING"]
    assert "403" in refused(rawflow, store.url("rows.csv"), *use(WRONG))
    secrets = use(SECRET)
    store.proxy.fault = lambda _: Fault.REFUSE
    refused(rawflow, store.url("rows.csv"), *secrets)
    store.proxy.mend()
    rawflow.call("run", "job.yaml")
    assert rawflow.call("convert", store.url("*.csv"), "-") == "id\n1\n"


@pytest.mark.parametrize(
    ("store", "name", "value"),
    [
        ("s3", "AWS_ENDPOINT_URL", "http://user:hunter2@{host}"),
        ("s3", "AWS_ENDPOINT_URL", "{host}"),
        ("s3", "AWS_SESSION_TOKEN", "hunter2\n"),
        ("azure", "AZURE_STORAGE_CONNECTION_STRING", "AccountKey=hunter2;BlobEndpoint=http://{host}"),
        ("azure", "AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=hunter2!;BlobEndpoint=http://{host}"),
        ("gcs", "GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps('{"private_key": "hunter2"}')),
        ("gcs", "GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "hunter2"}'),
    ],
    ids=["s3-userinfo", "s3-scheme", "s3-newline", "azure-account", "azure-base64", "gcs-quoted", "gcs-no-path"],
    indirect=["store"],
)
def test_a_mistaken_variable(rawflow: Rawflow, store: Store, name: str, value: str) -> None:
    rawflow.env.pop("GOOGLE_SERVICE_ACCOUNT_KEY", None)
    rawflow.env[name] = value.replace("{host}", store.proxy.url.removeprefix("http://"))
    store.proxy.fault = lambda _: Fault.REFUSE
    refused(rawflow, store.url("rows.csv"), "hunter2")


@pytest.mark.parametrize("store", ["s3"], indirect=True)
@pytest.mark.parametrize("url", ["s3://user:hunter2@{}/a.csv", "s3://{}/a.csv?sig=hunter2", "s3://{}/a//b.csv"])
def test_a_mistaken_url(rawflow: Rawflow, store: Store, url: str) -> None:
    refused(rawflow, url.format(store.bucket), "hunter2")
    assert not store.objects()
