"""AMD's matrix cores."""
