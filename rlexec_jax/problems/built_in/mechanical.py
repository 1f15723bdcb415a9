"""Three mechanical problems of the CEC 2020 real-world suite (Kumar et al., 2020).

The coefficients are the suite's own, rounding included: the best known values depend on them.
Each constraint is a measurement, and the docstrings give its published limit.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp


def speed_reducer(design: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """A gearbox of two gears on two shafts, in centimetres. Best known weight: 2994.4244658.

    `shaft_stress_1` <= 1100, `shaft_stress_2` <= 850, `pinion_diameter` <= 40 and
    5 <= `width_ratio` <= 12. The other constraints are shares of what is allowed, so <= 1.
    """
    width, module, teeth = design["face_width"], design["module"], design["teeth"]
    length_1, diameter_1 = design["shaft_length_1"], design["shaft_diameter_1"]
    length_2, diameter_2 = design["shaft_length_2"], design["shaft_diameter_2"]
    pinion = module * teeth
    gears = 0.7854 * width * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
    bores = 1.508 * width * (diameter_1**2 + diameter_2**2)
    hubs = 7.477 * (diameter_1**3 + diameter_2**3)
    shafts = 0.7854 * (length_1 * diameter_1**2 + length_2 * diameter_2**2)
    return {
        "weight": gears - bores + hubs + shafts,
        "tooth_bending": 27 / (width * module * pinion),
        "tooth_contact": 397.5 / (width * pinion**2),
        "shaft_deflection_1": 1.93 * length_1**3 / (pinion * diameter_1**4),
        "shaft_deflection_2": 1.93 * length_2**3 / (pinion * diameter_2**4),
        "shaft_stress_1": 10 * jnp.sqrt((745 * length_1 / pinion) ** 2 + 16.91e6) / diameter_1**3,
        "shaft_stress_2": 10 * jnp.sqrt((745 * length_2 / pinion) ** 2 + 157.5e6) / diameter_2**3,
        "pinion_diameter": pinion,
        "width_ratio": width / module,
        "shaft_fit_1": (1.5 * diameter_1 + 1.9) / length_1,
        "shaft_fit_2": (1.1 * diameter_2 + 1.9) / length_2,
    }


def tension_spring(design: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """A helical spring, in inches. Best known weight: 0.012665232788.

    `outer_diameter` <= 1.5. The others are shares of their limits: `deflection` >= 1,
    `surge_frequency` >= 1 and `shear_stress` <= 1.
    """
    wire, coil, turns = design["wire_diameter"], design["coil_diameter"], design["active_coils"]
    shear = coil * (4 * coil - wire) / (12566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
    return {
        "weight": (turns + 2) * coil * wire**2,
        "deflection": coil**3 * turns / (71785 * wire**4),
        # Wire as thick as its coil cannot be wound, and the formula would call it unstressed.
        "shear_stress": jnp.where(coil > wire, shear, jnp.nan),
        "surge_frequency": 140.45 * wire / (coil**2 * turns),
        "outer_diameter": coil + wire,
    }


def pressure_vessel(design: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """A cylinder with hemispherical heads, in inches. Best known cost: 6059.714335.

    That is with plate thicknesses on a grid of 0.0625. `volume` >= 1,296,000; `shell_stress` and
    `head_stress` are shares of what is allowed, so <= 1.
    """
    shell, head = design["shell_thickness"], design["head_thickness"]
    radius, length = design["radius"], design["length"]
    plate = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welds = shell**2 * (3.1661 * length + 19.84 * radius)
    return {
        "cost": plate + welds,
        "shell_stress": 0.0193 * radius / shell,
        "head_stress": 0.00954 * radius / head,
        "volume": jnp.pi * radius**2 * (length + 4 / 3 * radius),
    }
