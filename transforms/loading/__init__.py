"""The one sequence of a load, and its rules. No Beam from here down."""
