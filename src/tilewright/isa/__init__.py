"""Matrix instructions as data: shapes, lane layouts, accumulation, and the evidence for each."""
