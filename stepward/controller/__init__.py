"""The decisions, with no clock, socket or database.

`state` folds a run's steps, `decide` says what happens next, and `inbox` turns mail into steps.
"""
