"""Checked inputs, labels, threads, time limits and tables: nothing here knows the problem."""
