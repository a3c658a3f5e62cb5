"""From Hydra configs to checked, typed settings."""
