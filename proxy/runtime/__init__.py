"""Runs turns: the driver, its log, its readers, and the services that the web layer calls."""
