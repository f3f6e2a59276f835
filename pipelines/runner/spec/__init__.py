"""What a run is: the frozen RunSpec, how a planned run becomes one, and the build systems."""
