"""Methods side by side on labelled cases: `run.evaluate` gives rows, and `summary.summarise` a table of them."""
