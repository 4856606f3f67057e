"""An experiment that runs for weeks: an agent with users, time and a database."""
