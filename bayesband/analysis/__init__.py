"""Reading results and posteriors: tables, plots and ArviZ. Nothing here plays a game."""
