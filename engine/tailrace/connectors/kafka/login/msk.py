"""Tokens for Amazon MSK: requests that are signed with AWS keys, and never sent."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any

from tailrace.connectors.kafka.login.tokens import Token
from tailrace.errors import QueryError, Unavailable, requires_extra
from tailrace.spec.connectors.kafka_security import AWS_KEYS, KafkaIam
from tailrace.spec.pod_api import POD_IP_VARIABLE
from tailrace.storage.credentials import AwsEnvironment

with requires_extra("msk"):
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from botocore.config import Config
    from botocore.credentials import CredentialProvider, Credentials
    from botocore.exceptions import BotoCoreError, ClientError

    from tailrace.connectors.aws import aws_session, use_workload_identity

_REGION = re.compile(r"\.kafka[\w-]*\.([a-z0-9-]+)\.(amazonaws\.com|api\.aws|on\.aws)")
_ASSUMED = ("AccessKeyId", "SecretAccessKey", "SessionToken")

if not (_log := logging.getLogger("botocore")).level:
    _log.setLevel(logging.INFO)  # Below that, it logs signatures and the keys of roles.


class _Given(CredentialProvider):  # type: ignore[misc]
    def __init__(self, keys: Any) -> None:
        self._keys = keys

    def load(self) -> Any:
        return self._keys


class Signer:
    def __init__(
        self, owner: str, options: KafkaIam, secrets: Mapping[str, str], servers: str
    ) -> None:
        self._owner, self._options, self._secrets = owner, options, secrets
        in_name = found[1] if (found := _REGION.search(servers)) else None
        self._region = options.region or in_name or AwsEnvironment().region()

    def token(self) -> Token:
        try:
            keys = _Given(self._keys())
        except (BotoCoreError, ClientError) as error:
            raise Unavailable(f"Cannot log in to Kafka, since AWS gave no keys: {error}") from None
        value, expires_ms = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            self._region, keys
        )
        return Token(value, expires_ms / 1000)

    def _own_keys(self) -> dict[str, str] | None:
        own = {name: self._secrets[name] for name in AWS_KEYS if name in self._secrets}
        return own if own.keys() >= set(AWS_KEYS[:2]) else None

    def _keys(self) -> Any:
        """They are looked for each time, since a file of short-lived ones may have been renewed."""
        options = self._options
        chosen = {"AWS_PROFILE": options.profile, AWS_KEYS[0]: ""} if options.profile else {}
        aws = AwsEnvironment(chosen)
        session, in_pod = aws_session(self._region), POD_IP_VARIABLE in os.environ
        if options.workload_identity and in_pod:
            use_workload_identity(session, aws, "kafka.sasl.iam")
        elif keys := self._own_keys() or aws.keys():
            session.set_credentials(*keys.values())
        else:
            ways = (
                "Set kafka.sasl.credentialsSecret or kafka.sasl.iam.workloadIdentity"
                if in_pod
                else "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use ~/.aws/credentials"
            )
            raise QueryError(f"{self._owner} logs in to MSK, but no keys were found. {ways}.")
        if not options.role_arn:
            return session.get_credentials().get_frozen_credentials()
        config = Config(connect_timeout=3, read_timeout=10, retries={"total_max_attempts": 2})
        sts = session.create_client("sts", endpoint_url=aws.endpoint("sts"), config=config)
        external = {"ExternalId": options.external_id} if options.external_id else {}
        found = sts.assume_role(
            RoleArn=options.role_arn, RoleSessionName=options.role_session_name, **external
        )
        return Credentials(*(found["Credentials"][name] for name in _ASSUMED))
