"""Column encoders and table joins: from Arrow tables to a model's inputs."""
