"""Writes the files that run a project under Docker Compose, or on AWS Fargate."""
