"""What people see of a fit: the progress bar, the dashboard page, HTML views and plots."""
