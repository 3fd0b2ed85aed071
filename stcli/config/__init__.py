"""YAML files and `-p` overrides, resolved once into a typed `ExperimentConfig`."""
