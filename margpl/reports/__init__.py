"""A reconstruction for people to read: its tables, its summary and its page."""
