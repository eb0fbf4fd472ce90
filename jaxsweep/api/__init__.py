"""Joins the engine, the store and the report. `jaxsweep` exports all that is public here."""
