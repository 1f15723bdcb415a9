"""The keys of the `[surrogate]` table."""

from rlexec_jax.config.validation import Table


class SurrogateConfig(Table):
    pass
