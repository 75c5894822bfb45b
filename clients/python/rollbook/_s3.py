"""Reaching S3 with the settings of Hadoop's S3A connector, which are the ones that Spark users have."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pyarrow import fs

PREFIX = "fs.s3a."
SCHEMES = ("s3://", "s3a://", "s3n://")


def settings_in(options: Mapping[str, str]) -> dict[str, str]:
    """The S3A settings among `options`, which may also be written as Spark's, after `spark.hadoop.`."""
    named = ((key.lower().removeprefix("spark.hadoop."), value) for key, value in options.items())
    return {key: value for key, value in named if key.startswith(PREFIX)}


def arguments_for(bucket: str, settings: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `S3FileSystem`. Without keys among them, it looks where the AWS SDK does."""

    def setting(name: str) -> str:
        return settings.get(f"{PREFIX}bucket.{bucket.lower()}.{name}", settings.get(PREFIX + name, "")).strip()

    def variable(*names: str) -> str:
        return next(filter(None, map(os.environ.get, names)), "")

    endpoint = setting("endpoint") or variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    scheme, _, address = endpoint.rstrip("/").rpartition("://")
    region = setting("endpoint.region") or variable("AWS_REGION", "AWS_DEFAULT_REGION")
    arguments: dict[str, Any] = {
        "endpoint_override": address,
        "scheme": scheme or ("http" if setting("connection.ssl.enabled").lower() == "false" else "https"),
        # Without a region the SDK would ask the machine's metadata service, even for a server of one's own.
        "region": region or ("us-east-1" if endpoint else ""),
        "force_virtual_addressing": setting("path.style.access").lower() == "false",
    }
    providers = setting("aws.credentials.provider")
    if providers.endswith("AnonymousAWSCredentialsProvider") and "," not in providers:
        arguments["anonymous"] = True
    elif "AssumedRoleCredentialProvider" in providers:
        arguments["role_arn"] = setting("assumed.role.arn")
    else:
        arguments["access_key"] = setting("access.key")
        arguments["secret_key"] = setting("secret.key")
        arguments["session_token"] = setting("session.token")
    return {name: value for name, value in arguments.items() if value}


def file_system(bucket: str, settings: Mapping[str, str]) -> fs.FileSystem:
    arguments = arguments_for(bucket, settings)
    if "region" not in arguments:
        arguments["region"] = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(**arguments)
