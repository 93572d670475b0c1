"""The predefined role that gives each permission which a load may lack."""

import re

ROLES = {
    "bigquery.jobs.create": "roles/bigquery.jobUser",
    "bigquery.jobs.get": "roles/bigquery.resourceViewer",
    "bigquery.datasets.create": "roles/bigquery.user",
    "bigquery.datasets.get": "roles/bigquery.dataEditor",
    "bigquery.tables.create": "roles/bigquery.dataEditor",
    "bigquery.tables.delete": "roles/bigquery.dataEditor",
    "bigquery.tables.get": "roles/bigquery.dataEditor",
    "bigquery.tables.getData": "roles/bigquery.dataEditor",
    "bigquery.tables.update": "roles/bigquery.dataEditor",
    "bigquery.tables.updateData": "roles/bigquery.dataEditor",
    "bigquery.tables.setCategory": "roles/bigquery.dataOwner",
    "bigquery.rowAccessPolicies.list": "roles/bigquery.dataOwner",
    "datacatalog.taxonomies.get": "roles/datacatalog.viewer",
    "datacatalog.categories.fineGrainedGet": "roles/datacatalog.categoryFineGrainedReader",
    "cloudkms.cryptoKeyVersions.useToEncrypt": "roles/cloudkms.cryptoKeyEncrypterDecrypter",
    "iam.serviceAccounts.getAccessToken": "roles/iam.serviceAccountTokenCreator",
    "secretmanager.versions.access": "roles/secretmanager.secretAccessor",
    "storage.buckets.get": "roles/storage.legacyBucketReader",
    "storage.objects.get": "roles/storage.objectViewer",
    "storage.objects.list": "roles/storage.objectViewer",
    "storage.objects.create": "roles/storage.objectAdmin",
    "storage.objects.delete": "roles/storage.objectAdmin",
}


def role_for(refusal: str) -> str | None:
    """The role for the first permission that a service's refusal names."""
    named = re.findall(r"\w+\.\w+\.\w+", refusal)
    return next((ROLES[permission] for permission in named if permission in ROLES), None)
