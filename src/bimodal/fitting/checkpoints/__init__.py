"""What a fit saves as it runs, and how it resumes."""
