"""What the commands share: Hydra start-up, launchers, and errors and tables for a terminal."""
