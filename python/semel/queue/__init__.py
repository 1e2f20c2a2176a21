"""Pushing jobs to a broker, and working on them in durable steps."""
