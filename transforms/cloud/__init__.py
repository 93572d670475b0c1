"""What the clouds' clients share: credentials, secrets and retries."""
