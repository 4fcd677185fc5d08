"""What training minimises and what a search maximises: losses, learning-rate schedules and metrics."""
