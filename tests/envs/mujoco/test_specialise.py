import copy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.mujoco_env import expand_model_path

from raes_gym.envs.mujoco.specialise import specialised

NO_CONTACT = int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
BALL = (
    '<geom type="plane" size="1 1 1" name="floor"/><body><freejoint/><geom name="ball" size="0.1" {}/></body>'
)


def load(world, rest=""):
    Path("model.xml").write_text(f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>")
    return mujoco.MjModel.from_xml_path("model.xml")


def random_creature(rng):
    """A tree of bodies with several geoms each, some welded, with every contact parameter drawn."""

    def geom(shape):
        size = "1 1 1" if shape == "plane" else f"{rng.uniform(0.04, 0.1)} 0.15"
        place = "0 0 0" if shape == "plane" else " ".join(map(str, rng.uniform(-0.1, 0.1, 3)))
        return (
            f'<geom type="{shape}" size="{size}" pos="{place}" contype="{rng.choice([0, 1, 2, 3, 3])}" '
            f'conaffinity="{rng.choice([1, 2, 3, 3])}" condim="{rng.choice([1, 3, 4, 6])}" '
            f'priority="{rng.choice([0, 0, 1])}" solmix="{rng.uniform(0.1, 2)}" '
            f'friction="{rng.uniform(0.1, 2)} 0.01 0.001" solref="{rng.uniform(0.02, 0.05)} 1" '
            f'solimp="{rng.uniform(0.7, 0.9)} 0.95 0.001" margin="{rng.choice([0, 0.003, 0.02])}" '
            f'gap="{rng.choice([0, 0.002])}"/>'
        )

    def body(name, joint, depth):
        geoms = "".join(geom(rng.choice(["sphere", "capsule"])) for _ in range(rng.integers(1, 4)))
        joints = ["", '<joint type="ball"/>', '<joint axis="1 1 0"/>']
        children = "".join(body(name + c, rng.choice(joints), depth - 1) for c in "ab"[:depth])
        place = " ".join(map(str, rng.uniform([-0.2, -0.2, 0], [0.2, 0.2, 0.25])))
        pose = f'pos="{place}" euler="{rng.uniform(0, 90)} 20 0"'
        return f'<body name="{name}" {pose}>{joint}{geoms}{children}</body>'

    world = geom("plane") + geom("sphere") + body("x", "<freejoint/>", 2) + body("y", "<freejoint/>", 0)
    option = (
        f'<option integrator="{rng.choice(["Euler", "RK4", "implicitfast"])}" '
        f'cone="{rng.choice(["pyramidal", "elliptic"])}" solver="{rng.choice(["Newton", "PGS", "CG"])}" '
        f'iterations="10"><flag midphase="{rng.choice(["enable", "disable"])}" '
        f'filterparent="{rng.choice(["enable", "disable"])}"/></option>'
    )
    return load(world, option + '<contact><exclude body1="xa" body2="xb"/></contact>')


@pytest.mark.parametrize("seed", range(25))
def test_a_random_creature_tumbles_alike_with_listed_pairs(seed):
    model = random_creature(np.random.default_rng(seed))
    original = copy.copy(model)
    fast = specialised(model, "model.xml")
    assert fast.npair > 0
    assert_same_contacts_and_motion(original, fast)
    np.testing.assert_array_equal(model.geom_contype, original.geom_contype)


def assert_same_contacts_and_motion(model, fast):
    data, fast_data, contacts = mujoco.MjData(model), mujoco.MjData(fast), 0
    for _ in range(300):
        mujoco.mj_step(model, data)
        mujoco.mj_step(fast, fast_data)
        contacts += data.ncon
        assert data.contact.geom.tobytes() == fast_data.contact.geom.tobytes()
        assert data.qpos.tobytes() == fast_data.qpos.tobytes()
    assert contacts


@pytest.mark.parametrize(
    ("name", "pairs", "contact_off"),
    [
        ("inverted_pendulum", 0, True),
        ("reacher", 0, True),
        ("pusher_v5", 0, False),  # its object is a cylinder
        ("hopper", 7, False),
        ("ant", 13, False),
        ("humanoid", 126, False),
    ],
)
def test_what_gymnasiums_models_become(name, pairs, contact_off):
    path = expand_model_path(f"{name}.xml")
    model = mujoco.MjModel.from_xml_path(path)
    fast = specialised(model, path)
    assert (fast.npair, bool(fast.opt.disableflags & NO_CONTACT)) == (pairs, contact_off)
    assert not model.opt.disableflags


def test_a_listed_pair_keeps_contacts_on_although_no_bitmask_matches():
    model = load(
        BALL.format('contype="0" conaffinity="0"'), '<contact><pair geom1="floor" geom2="ball"/></contact>'
    )
    assert_same_contacts_and_motion(model, specialised(model, "model.xml"))


@pytest.mark.parametrize(
    ("attributes", "rest"),
    [
        ('adhesion="1"', ""),
        ('surfacevel="1 0 0 0 0 0"', ""),
        ("", '<option><flag override="enable"/></option>'),
        ("", '<size memory="20K"/>'),
    ],
)
def test_a_model_outside_the_argument_is_left_alone(attributes, rest):
    model = load(BALL.format(attributes), rest)
    assert specialised(model, "model.xml") is model


def test_a_model_changed_after_compiling_is_not_replaced_by_its_file():
    model = load(BALL.format(""))
    assert specialised(model, "model.xml").npair == 1
    model.body_mass[1] *= 2
    assert specialised(model, "model.xml") is model
    model = load(BALL.format(""))
    model.opt.gravity[2] = -1
    assert specialised(model, "model.xml") is model
