"""``scripts/bench`` runs these. docs/performance.md has the method and the figures."""
