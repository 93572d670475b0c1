"""The Beam plumbing that the transforms share."""
