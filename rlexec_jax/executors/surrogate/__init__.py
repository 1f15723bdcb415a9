"""An ensemble of networks that stands in for a costly world, and the search that it guides."""
