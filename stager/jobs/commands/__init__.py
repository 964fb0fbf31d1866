"""What users and operators ask of the service."""
