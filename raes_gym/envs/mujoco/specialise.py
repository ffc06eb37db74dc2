"""A cheaper model with the same physics, bit for bit. docs/robots.md gives the argument for each change."""

import copy
import warnings
from typing import Any

import mujoco
import numpy as np

from raes_gym.envs.mujoco.data import Array

# Between these, MuJoCo computes distance in closed form, so a pair that is tested needlessly costs little
# and cannot give a contact that a bounding box would have ruled out.
_SIMPLE_SHAPES = [int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("PLANE", "SPHERE", "CAPSULE")]
_MOST_GEOMS = 24  # the list of pairs grows with the square of this
_LEAST_ARENA = 1 << 20  # bytes; holds the contacts of all pairs at once, so no contact is ever dropped


def specialised(model: Any, xml_path: str | None) -> Any:
    """A model that steps as `model` does, or `model` itself. `xml_path` is its file, if it has one."""
    if model.npair or model.nflex or model.nplugin or model.opt.enableflags:
        return model
    if not np.bitwise_or.reduce(model.geom_contype) & np.bitwise_or.reduce(model.geom_conaffinity):
        return _without_contacts(model)
    if xml_path is None or not _suits_a_list_of_pairs(model):
        return model
    return _with_listed_pairs(model, xml_path)


def _without_contacts(model: Any) -> Any:
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    return model


def _suits_a_list_of_pairs(model: Any) -> bool:
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    return bool(
        colliding.sum() <= _MOST_GEOMS
        and np.isin(model.geom_type[colliding], _SIMPLE_SHAPES).all()
        and model.narena >= _LEAST_ARENA
        and not (model.geom_adhesion.any() or model.geom_surfacevel.any())
    )


def _with_listed_pairs(model: Any, xml_path: str) -> Any:
    """Replace MuJoCo's search for nearby geoms by a list of all pairs that the search could ever find."""
    pairs = _possible_contacts(model)
    geoms = pairs["geom"]
    if not len(geoms):
        return _without_contacts(model)
    try:
        listed = _compile_with_pairs(xml_path, len(geoms))
    except (ValueError, IndexError):  # `MjSpec` goes by a file's suffix, and the file may have changed
        return model
    if not _same_but_for_pairs(model, listed):  # changed since it was compiled
        return model
    # The compiler sorts pairs and fills in defaults, so every value is written over.
    bodies = np.sort(model.geom_bodyid[geoms], axis=1)
    listed.pair_signature[:] = (bodies[:, 0] << 16) + bodies[:, 1]
    listed.pair_geom1[:], listed.pair_geom2[:] = geoms.T
    listed.pair_margin[:] = model.geom_margin[geoms].sum(axis=1)
    listed.pair_gap[:] = model.geom_gap[geoms].sum(axis=1)
    listed.pair_adhesion[:] = 0
    for name in ("dim", "friction", "solref", "solreffriction", "solimp"):
        getattr(listed, f"pair_{name}")[:] = pairs[name]
    for name in ("geom_contype", "geom_conaffinity", "body_contype", "body_conaffinity"):
        getattr(listed, name)[:] = 0
    return listed if _sample_contacts(listed) == _sample_contacts(model) else model


def _possible_contacts(model: Any) -> dict[str, Array]:
    """One contact for each pair that may collide, with MuJoCo's own filters, order and mixed parameters.

    They come from a copy whose margins are so wide that everything touches.
    """
    inflated, data = copy.copy(model), mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    reach = 1 + 4 * (np.abs(data.geom_xpos).max() + model.geom_rbound.max())
    inflated.geom_margin[:] = inflated.body_margin[:] = reach
    inflated.geom_gap[:] = 0
    mujoco.mj_collision(inflated, data)
    _, first = np.unique(data.contact.geom, axis=0, return_index=True)
    fields = ("geom", "dim", "friction", "solref", "solreffriction", "solimp")
    return {name: getattr(data.contact, name)[np.sort(first)] for name in fields}


def _sample_contacts(model: Any) -> list[bytes]:
    """The contacts of a few wild poses: a guard against a release that treats listed pairs otherwise."""
    data, rng, sample = mujoco.MjData(model), np.random.default_rng(0), []
    fields = [name for name in dir(data.contact) if not name.startswith("_")]
    for _ in range(16):
        data.qpos = model.qpos0 + rng.normal(size=model.nq)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        sample += [getattr(data.contact, name).tobytes() for name in fields]
    return sample


def _compile_with_pairs(xml_path: str, count: int) -> Any:
    """The file's model with room for `count` pairs, which only the compiler can make."""
    with warnings.catch_warnings(action="ignore"):  # the first compilation has given the file's warnings
        spec = mujoco.MjSpec.from_file(xml_path)
        colliding = [geom for geom in spec.geoms if geom.contype or geom.conaffinity]
        for number, geom in enumerate(colliding[:2]):
            geom.name = geom.name or f"raes_gym/{number}"
        for _ in range(count):
            spec.add_pair(geomname1=colliding[0].name, geomname2=colliding[1].name)
        return spec.compile()


def _same_but_for_pairs(model: Any, other: Any) -> bool:
    names = (name for name in dir(model) if not name.startswith(("pair_", "name", "_")))
    arrays = (name for name in names if isinstance(getattr(model, name), np.ndarray))
    same_arrays = all(getattr(model, name).tobytes() == getattr(other, name).tobytes() for name in arrays)
    return bool(same_arrays and model.opt == other.opt and model.stat == other.stat)
