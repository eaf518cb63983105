"""Syntax and checks that the ops of several dialects share."""
