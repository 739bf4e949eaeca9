"""The gateway against nginx as a plain reverse proxy. `scripts/bench` runs it."""
