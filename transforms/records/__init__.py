"""What every step hands on: rejects, counts, errors and the report."""
