"""What the next view should be. Nothing here bears on whether it is safely decided."""
