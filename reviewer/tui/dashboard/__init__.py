"""The home screen and the screens that show results and start jobs."""
