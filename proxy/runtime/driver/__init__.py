"""Carries out what the machine decides for each turn that this instance holds."""
