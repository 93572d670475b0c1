"""Values to a column's type: each arrives unchanged, or its row gets a problem."""
