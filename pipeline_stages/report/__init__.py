"""What a user reads after a fit: summaries, their text and HTML, and plots."""
