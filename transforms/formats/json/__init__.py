"""JSON Lines, a JSON array of objects, and indented objects one after another."""
