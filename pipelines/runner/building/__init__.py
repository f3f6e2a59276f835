"""Building a cell's tree, for the build job and for any job that builds another commit."""
