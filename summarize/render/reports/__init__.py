"""The results that are not summaries: training memory, diffs and comparisons."""
