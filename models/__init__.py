"""Pure functions: fit and predict cost, list candidate layouts, choose under a budget."""
