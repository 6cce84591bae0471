"""The paper's claims, each put to a test."""
