"""Instructions as data: shapes, types, layouts, arithmetic, and the evidence for each."""
