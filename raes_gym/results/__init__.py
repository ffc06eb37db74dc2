"""Statistics, comparisons, reports and exports."""
