"""A model's policy as files that JAX alone can run."""

from rlexec_jax.executors.export.writing import export_policy as export_policy
