"""A run of `Walk` under the scripted policy, in plain Python: the rules as the manual has them."""

import math
from dataclasses import dataclass

from toys import scripted_action


@dataclass
class Step:
    episode: int
    observation: tuple
    action: int
    next_observation: tuple
    reward: float
    terminated: bool
    truncated: bool
    failed: bool
    satisfaction_quality: float
    step_quality: float
    episode_return: float

    @property
    def ended(self):
        return self.terminated or self.truncated


def clamp(value):
    return min(max(value, 0.0), 1.0)


def walk(starts, steps, goal=8, pit=-1, time_limit=6):
    """One environment's steps. `starts` are the first positions of its episodes."""
    starts, taken, episode = iter(starts), [], 0
    while len(taken) < steps:
        position, time, total = next(starts), 0, 0.0
        quality = clamp(position / 4 - 0.1)
        while len(taken) < steps:
            before, previous = (position, time), quality
            action = scripted_action(position, time)
            position, time = position + action, time + 1
            failed = position == pit
            reward = math.nan if failed else position / 4 - 1
            total += reward
            if time != 2:
                quality = clamp(position / 6 - 0.2)
            else:
                quality = 0.0 if failed else 1 / (1 + math.exp(-reward))
            taken.append(
                Step(
                    episode,
                    before,
                    action,
                    (position, time),
                    reward,
                    terminated=failed or position >= goal,
                    truncated=time >= time_limit,
                    failed=failed,
                    satisfaction_quality=quality,
                    step_quality=quality - previous,
                    episode_return=total,
                )
            )
            if taken[-1].ended:
                break
        episode += 1
    return taken
