"""IR as text and as a structure: parsing, printing, verifying, and the builtin types."""
