"""Python, Java and Go programs: finding them, spelling their options, and their processes."""
