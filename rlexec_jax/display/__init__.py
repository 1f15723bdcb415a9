"""Progress, as a person sees it."""
