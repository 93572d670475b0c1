"""Runs beamload's own pipelines: in this process, on a runner, or as a Flex Template."""
