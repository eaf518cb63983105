"""What GPU targets share."""
