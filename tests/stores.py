"""Each cloud's settings for rawflow, and its buckets as the cloud's own client sees them."""

import json
from abc import ABC, abstractmethod
from base64 import b64encode
from functools import cache
from itertools import count
from typing import Any

import boto3
from azure.storage.blob import BlobServiceClient
from botocore.config import Config

from proxy import Proxy

ACCOUNT = "account"
SECRET = b64encode(b"the key of the tests' own servers").decode()
TOKEN = "the-token-of-a-session"

# More than one part, and more than one range.
LARGE = "id,text\n" + "".join(f"{number},{'x' * 9000}\n" for number in range(1000))

NUMBERS = count()


class Store(ABC):
    scheme: str

    def __init__(self, port: int, proxy: Proxy) -> None:
        self.direct = f"http://127.0.0.1:{port}"
        self.proxy = proxy
        self.bucket = f"bucket{next(NUMBERS)}"
        self.create(self.bucket)

    def url(self, key: str, suffix: str = "") -> str:
        """A suffix names another bucket."""
        return f"{self.scheme}://{self.bucket}{suffix}/{key}"

    def texts(self, suffix: str = "") -> dict[str, str]:
        return {key: data.decode() for key, data in self.objects(suffix).items()}

    @abstractmethod
    def env(self) -> dict[str, str]: ...

    @abstractmethod
    def create(self, bucket: str) -> None: ...

    @abstractmethod
    def put(self, key: str, text: str) -> None: ...

    @abstractmethod
    def objects(self, suffix: str = "") -> dict[str, bytes]: ...

    @abstractmethod
    def open_uploads(self) -> list[str]: ...


@cache
def s3_client(url: str) -> Any:
    keys = {"aws_access_key_id": ACCOUNT, "aws_secret_access_key": SECRET}
    return boto3.client("s3", "us-east-1", endpoint_url=url, config=Config(proxies={}), **keys)


class S3(Store):
    scheme = "s3"

    @property
    def client(self) -> Any:
        return s3_client(self.direct)

    def env(self) -> dict[str, str]:
        keys = {"AWS_ACCESS_KEY_ID": ACCOUNT, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": TOKEN}
        return keys | {"AWS_ENDPOINT_URL": self.proxy.url}

    def create(self, bucket: str) -> None:
        self.client.create_bucket(Bucket=bucket)

    def put(self, key: str, text: str) -> None:
        self.client.put_object(Bucket=self.bucket, Key=key, Body=text.encode())

    def objects(self, suffix: str = "") -> dict[str, bytes]:
        bucket = self.bucket + suffix
        keys = [found["Key"] for found in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def open_uploads(self) -> list[str]:
        return [found["Key"] for found in self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])]


class Google(S3):
    """GCS's XML API is modelled on S3's, so the S3 server stands in. Neither OAuth nor GCS's own ways are tested."""

    scheme = "gs"

    def create(self, bucket: str) -> None:
        """A public one, since the requests have no token."""
        super().create(bucket)
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}/*"}
        self.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Statement": [statement]}))

    def env(self) -> dict[str, str]:
        # GOOGLE_SKIP_SIGNATURE would not do: with it, a write still asks for a token.
        key = {"private_key": SECRET, "private_key_id": "", "client_email": "", "disable_oauth": True}
        return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key), "GOOGLE_BASE_URL": self.proxy.url}


@cache
def azure_client(url: str) -> BlobServiceClient:
    return BlobServiceClient(
        f"{url}/{ACCOUNT}", {"account_name": ACCOUNT, "account_key": SECRET}, use_env_settings=False
    )


class Azure(Store):
    scheme = "az"

    def env(self) -> dict[str, str]:
        settings = f"AccountName={ACCOUNT};AccountKey={SECRET};BlobEndpoint={self.proxy.url}/{ACCOUNT};"
        return {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{settings}"}

    def create(self, bucket: str) -> None:
        azure_client(self.direct).create_container(bucket)

    def put(self, key: str, text: str) -> None:
        azure_client(self.direct).get_blob_client(self.bucket, key).upload_blob(text.encode(), overwrite=True)

    def objects(self, suffix: str = "") -> dict[str, bytes]:
        container = azure_client(self.direct).get_container_client(self.bucket + suffix)
        return {name: container.download_blob(name).readall() for name in container.list_blob_names()}

    def open_uploads(self) -> list[str]:
        """Azure has no upload to abort: it drops uncommitted blocks by itself."""
        return []
