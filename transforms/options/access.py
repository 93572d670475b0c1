"""How to sign in to the clouds."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from beamload.transforms.options.base import Names, Options, Texts
from beamload.transforms.options.references import Reference, account_and_reference


class Access(Options):
    """Credentials, by reference only. Unset means each ecosystem's own default."""

    gcp_credentials: Reference | None = Field(
        default=None,
        description="Reference to a Google credentials JSON: env:NAME, file:PATH or a secret.",
    )
    gcp_impersonate: Names = Field(
        default=(), description="Service account to act as; of a chain, the last is the target."
    )
    gcp_delegate_to: str | None = Field(
        default=None, description="Workspace user to act as, by domain-wide delegation."
    )
    azure_credential: Texts = Field(
        default=(),
        description="[ACCOUNT=]REF: reference to an Azure connection string, key, SAS or service "
        "principal; or google:TENANT/CLIENT_ID, to federate; or anonymous.",
    )

    @field_validator("azure_credential")
    @classmethod
    def _one_for_each_account(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        accounts = [account for account, _ in map(account_and_reference, texts) if account]
        if len(set(accounts)) < len(accounts):
            raise ValueError("give each account one credential")
        return texts

    @model_validator(mode="after")
    def _accounts_are_addresses(self) -> Self:
        if not all("@" in name for name in (*self.gcp_impersonate, self.gcp_delegate_to or "@")):
            raise ValueError("--gcp-impersonate and --gcp-delegate-to take email addresses")
        return self

    def only_access(self) -> "Access":
        """Just the credentials of options that extend these, as a key for shared clients."""
        return Access.model_construct(**{name: getattr(self, name) for name in Access.model_fields})
