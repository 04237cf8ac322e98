"""What the detector costs, as ratios within one run. docs/performance.md gives the method."""
