"""One module for each area. Each has ``jobs(quick, seed)``, which yields `harness.Job`s."""
