"""One package for each study: options.py, run.py, result.py, report.py, plots.py and report.html.

The command line finds each run.py, and imports the options.py beside it, which must not import NumPy.
"""
