from rlexec_jax.cli.main import main

main()
