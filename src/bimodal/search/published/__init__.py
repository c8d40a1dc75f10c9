"""The papers' steps on rows in memory."""
