"""Convert a table or an array to a series or events, by a stated or inferred schema. Ambiguity is an error."""
