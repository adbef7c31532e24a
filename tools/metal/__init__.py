"""Checks of the Metal back end that run on Linux. docs/metal.md says what each proves."""
