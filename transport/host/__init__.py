"""What a process needs of its host: private folders, locks, safe forks, a quiet log."""
