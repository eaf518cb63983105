"""Arm's Scalable Matrix Extension."""
