"""The reinforcement-learning executor."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax

from rlexec_jax.config.agents import choose_agent
from rlexec_jax.config.loading import ConfigSource
from rlexec_jax.config.schema import RLExecutorConfig
from rlexec_jax.core.agent_env import AgentData
from rlexec_jax.core.errors import BadInput
from rlexec_jax.executors import acting, hosts, solving
from rlexec_jax.executors.base import BaseExecutor
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.plan import Plan, plan_training
from rlexec_jax.executors.result import Result
from rlexec_jax.executors.saved import WeightsChoice
from rlexec_jax.executors.training import Training
from rlexec_jax.loop.pairing import Pairing, pair
from rlexec_jax.networks import fused
from rlexec_jax.networks.mlp import wants_float32


class RLExecutor(BaseExecutor):
    """Trains an agent, runs it until it succeeds, or evaluates it, as `mode` says."""

    def __init__(
        self,
        config: ConfigSource,
        executor_config: RLExecutorConfig | None = None,
        *,
        rl_agent_env_class: type | None = None,
        weights: str | int = "latest",
        fresh: bool = False,
        trace: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `BaseExecutor`: `mode`, `models`, `overrides` and so on."""
        super().__init__(config, executor_config, **options)
        self._choice = choose_agent(self.config, rl_agent_env_class)
        self._weights = WeightsChoice.parse(weights)
        self._fresh = fresh
        self._trace = Path(trace).expanduser() if trace else None
        if fresh and (self.mode != "train" or self._weights != WeightsChoice()):
            raise BadInput("fresh starts training from no weights; it cannot also use saved ones")

        if trace and options.get("targets"):
            raise BadInput("--trace follows one environment, so it cannot go with --targets")

    def run(self) -> Result:
        if self.config.on_host and hosts.are_several():
            raise BadInput("an environment or world on the host runs in one process, not several")
        context = self.build_optimization_context()
        # Seeds and checkpoints hold keys of this kind, whatever the process has as its default.
        with jax.default_prng_impl("threefry2x32"):
            if self.mode == "train":
                self._train(context)
            else:
                pairing = self.pair(context).with_agent(num_envs=self.config.env.num_envs or 64)
                self.can_succeed = pairing.can_succeed
                self._how_it_ran["network"] = pairing.agent.network_path
                infer = solving.solve if context.search else acting.infer
                act = infer if self.mode == "infer" else acting.evaluate
                act(context, pairing, self._weights, self._trace)
        assert self.result is not None
        return self.result

    def plan(self, context: OptimizationContext) -> Plan:
        """What training would do. Nothing is compiled or written."""
        settings = self._choice.settings
        return plan_training(context, self.pair(context), settings, self._weights, self._fresh)

    def pair(self, context: OptimizationContext) -> Pairing:
        """The agent, joined to the context's environment."""
        agent = self._choice.agent.replace(**device_fields(context))
        agent_data = AgentData(agent, self.model.name, inference=self.mode != "train")
        return pair(self._choice.agent_env_class, context.task.env_data, agent_data)

    def _train(self, context: OptimizationContext) -> None:
        details: dict[str, Any] = {}
        fresh = self._fresh
        if context.search and context.task.host and self.config.executor.train_on == "surrogate":
            from rlexec_jax.config.design_tasks import on_stand_in
            from rlexec_jax.executors.surrogate.stand_in import stand_in_for

            # What can be refused is, before any simulation is spent.
            self.plan(dataclasses.replace(context, task=context.task._replace(host=None)))
            if fresh:
                context.move_aside()
            stand_in, details = stand_in_for(context)
            context = dataclasses.replace(context, task=on_stand_in(context.task, stand_in))
            fresh = False
        Training(context, self.plan(context), self._weights, self._trace).run(fresh, details)


def device_fields(context: OptimizationContext) -> dict[str, Any]:
    """What an agent is told of the device."""
    device = jax.local_devices()[0]
    network, problem = context.config.executor.network, fused.device_problem(device)
    if network == "fused" and problem:
        context.notify(f"The networks run on XLA, not on the fused kernel: {problem}.")
    wanted = network == "fused" or (network == "auto" and not wants_float32())
    return {
        "platform": device.platform,
        "fused": wanted and not problem,
        "fused_on_request": network == "fused",
    }
