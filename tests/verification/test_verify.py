import hashlib
import json
import random
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

import raes_gym
from raes_gym import RaesGymError, RaesWrapper, open_run
from raes_gym.runs import documents
from raes_gym.runs.store import LocalStore
from tests.toy import Counter, play

WRITER = Path("run/writers/0000")


@pytest.fixture
def recorded():
    with raes_gym.make("CartPole-v1", "run", info_keys=["x"]) as env:
        play(env, 4)


def forge(table=None, change=None, header=None):
    """Change a table or the header, and seal the result as a writer would."""
    seal = documents.load(LocalStore(WRITER), "seal.json", documents.Seal)
    if table:
        path = WRITER / f"{table}.arrows"
        old = pa.ipc.open_stream(path.read_bytes()).read_all()
        rows = old.to_pylist()
        change(rows)
        with pa.ipc.new_stream(str(path), old.schema) as writer:
            writer.write(pa.Table.from_pylist(rows, old.schema))
        file = documents.StoredFile(
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(), size=path.stat().st_size
        )
        seal = seal.model_copy(update={"files": {**seal.files, table: file}})
        seal = seal.model_copy(update={"episodes": len(rows)} if table == "episodes" else {})
    if header:
        data = open_run("run").parts[0].header.model_dump()
        header(data)
        changed = documents.Header.model_validate(data)
        (WRITER / "header.json").write_bytes(documents.encode(changed))
        seal = seal.model_copy(update={"header": changed.checksum})
    (WRITER / "seal.json").write_bytes(documents.encode(seal))


def files():
    return sorted(path for path in Path("run").rglob("*") if path.is_file() and not path.name.startswith("."))


def test_any_changed_byte_fails_with_its_file_named(recorded):
    chance = random.Random(0)
    for path in files():
        content = path.read_bytes()
        for place in {0, len(content) - 1, *chance.sample(range(len(content)), 60)}:
            changed = bytearray(content)
            changed[place] ^= 1 << chance.randrange(8)
            path.write_bytes(changed)
            verification = open_run("run").verify()
            assert verification.integrity.status == "failed"
            assert path.relative_to("run").as_posix() in verification.integrity.problems[0]
        path.write_bytes(content)
    assert open_run("run").verify().ok


def test_any_removed_or_truncated_file_fails_with_its_name(recorded):
    for path in files():
        content = path.read_bytes()
        for damage in (path.unlink, lambda: path.write_bytes(content[: len(content) // 2])):  # noqa: B023
            damage()
            verification = open_run("run").verify()
            assert not verification.ok
            assert path.relative_to("run").as_posix() in str(verification)
        path.write_bytes(content)


def test_stray_files_are_named_and_block_nothing(recorded):
    Path("run/.DS_Store").touch()
    (WRITER / "more\n.arrows").touch()
    verification = open_run("run").verify(replay=True)
    assert verification.ok
    assert verification.stray_files == ("writers/0000/more\n.arrows",)
    assert str(verification).splitlines()[-1].startswith("stray        no part of the run")


def test_a_lost_writer_shows_as_a_gap_or_else_against_the_kept_digest():
    for seed in range(3):
        with raes_gym.make("CartPole-v1", "run") as env:
            play(env, seed=seed)
    kept = open_run("run").digest
    shutil.rmtree("run/writers/0002")
    assert open_run("run").verify().ok
    assert open_run("run").digest != kept
    shutil.rmtree(WRITER)
    assert open_run("run").verify().integrity.problems == ("writers/0000/ is missing.",)


@pytest.mark.parametrize(
    ("table", "change", "claim", "problem"),
    [
        (
            "episodes",
            lambda rows: rows[1].update(total_reward=500.0),
            "integrity",
            "e1 states a return of 500.0",
        ),
        ("episodes", lambda rows: rows[1].update(success=True), "integrity", "e1 does not have the digest"),
        ("episodes", lambda rows: rows[1].update(steps=2**62), "integrity", "e1 has"),
        ("episodes", lambda rows: rows[1].update(episode=2**62), "integrity", "lacks the episodes"),
        ("episodes", lambda rows: rows[1].update(ending="won"), "integrity", "unknown ending"),
        ("episodes", lambda rows: rows.pop(1), "integrity", "lists 3 episodes of 4"),
        ("episodes", lambda rows: rows.pop(), "integrity", "does not list"),
        ("episodes", lambda rows: rows.append(rows[0]), "integrity", "e0 twice"),
        ("actions", lambda rows: rows[0].update(reward=2.0), "integrity", "e0 has other actions or rewards"),
        (
            "observations",
            lambda rows: rows[3].update(observation=[0] * 4),
            "integrity",
            "e0 has other observations",
        ),
        ("observations", lambda rows: rows.pop(), "integrity", "observations for"),
        ("observations", lambda rows: rows.pop(2), "integrity", "gap"),
        (
            "episodes",
            lambda rows: rows[3].update(sequence_number=5),
            "conformance",
            "gap or repeat in its lineage",
        ),
        ("episodes", lambda rows: rows[0].update(seed=1), "replay", "e0 differs at reset"),
        ("episodes", lambda rows: rows[1].update(generator="PCG64 x"), "replay", "e1"),
    ],
)
def test_a_forgery_with_a_fresh_seal_is_still_found(recorded, table, change, claim, problem):
    forge(table, change)
    assert problem in " ".join(open_run("run").verify(replay=True).claims[claim].problems)


def test_changed_values_are_never_handed_out(recorded):
    forge("observations", lambda rows: rows[3].update(observation=[0] * 4))
    with pytest.raises(RaesGymError, match="observations of episode w0-l0-e0 are not those"):
        _ = open_run("run").episodes[0].observations


def test_a_header_that_claims_a_huge_space_is_refused_without_building_it(recorded):
    forge(header=lambda data: data["task"]["observation_space"].update(shape=[10**6, 10**6], low=0, high=1))
    assert "elements" in open_run("run").verify().integrity.problems[0]


class Stronger(gym.Wrapper):
    """Has other dynamics from its fifth step on."""

    def step(self, action):
        self.unwrapped.force_mag = 11.0 if self.get_wrapper_attr("_elapsed_steps") >= 4 else 10.0
        return super().step(action)


def test_changed_dynamics_pass_integrity_and_fail_replay_at_their_step(recorded):
    verification = open_run("run").verify(env=Stronger(gym.make("CartPole-v1")))
    assert [claim.status for claim in verification.claims.values()] == ["passed", "passed", "failed"]
    assert verification.replay.problems[0].startswith(
        "episode w0-l0-e0 differs at step 5: the observation is another: observation[3] is "
    )
    assert verification.replay.problems[0].endswith("a difference of 0.029.")


def test_another_reward_or_ending_fails_replay_at_its_step():
    with RaesWrapper(Counter(), "run") as env:
        play(env)
    doubled = gym.wrappers.TransformReward(Counter(), lambda reward: 2 * reward)
    assert "at step 1: the reward" in open_run("run").verify(env=doubled).replay.problems[0]
    assert "at step 3: terminated" in open_run("run").verify(env=Counter(4)).replay.problems[0]


@pytest.mark.parametrize("generator", [np.random.PCG64, np.random.MT19937])
def test_an_episode_that_began_without_a_seed_replays_alone(generator):
    with raes_gym.make("FrozenLake-v1", "run", keep="actions") as env:
        env.np_random = np.random.Generator(generator())
        for _ in range(5):
            seen = [env.reset()[0]]
            while env.slot.is_running:
                seen.append(env.step(env.action_space.sample())[0])
    assert open_run("run").episodes[4].seed is None
    assert open_run("run").restore(4).observations.tolist() == seen


def test_options_and_very_large_seeds_replay():
    with raes_gym.make("CartPole-v1", "run") as env:
        env.reset(seed=2**100, options={"low": np.float32(0.1), "high": 0.11})
        env.step(0)
    assert open_run("run").episodes[0].seed == 2**100
    assert open_run("run").verify(replay=True).ok


def test_gymnasiums_own_wrappers_are_rebuilt_and_others_need_the_env():
    def stack():
        rescaled = gym.wrappers.RescaleAction(gym.make("Pendulum-v1", g=5.0), np.float32(0), np.float32(1))
        return gym.wrappers.FrameStackObservation(gym.wrappers.RecordEpisodeStatistics(rescaled), 2)

    def custom():
        return gym.wrappers.TransformReward(stack(), abs)

    for name, make_env in (("own", stack), ("custom", custom)):
        with RaesWrapper(make_env(), name) as env:
            play(env)
    assert open_run("own").verify(replay=True).ok
    unchecked = open_run("custom").verify(replay=True)
    assert (unchecked.ok, unchecked.replay.status) == (False, "not checked")
    assert "TransformReward" in unchecked.replay.reason
    assert open_run("custom").verify(env=custom).ok


@pytest.mark.parametrize(
    "recipe",
    [
        {"name": "trap:CartPole-v1"},
        {"wrappers": [{"name": "Trap", "module": "trap", "kwargs": {}}]},
        {
            "wrappers": [
                {
                    "name": "RecordVideo",
                    "module": gym.wrappers.RecordVideo.__module__,
                    "kwargs": {"video_folder": "x"},
                }
            ]
        },
        {"name": "Hopper-v5", "kwargs": {"xml_file": "./trap.xml"}},
    ],
)
def test_a_run_cannot_make_replay_import_a_module_or_open_a_path(recorded, recipe, monkeypatch):
    Path("trap.py").touch()
    shutil.copy(Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml", "trap.xml")
    monkeypatch.syspath_prepend(".")
    forge(header=lambda data: data["task"]["env"].update(recipe))
    assert open_run("run").verify(replay=True).replay.status == "not checked"
    assert "trap" not in sys.modules
    assert not Path("x").exists()


def test_replay_says_when_the_platform_differs(recorded):
    forge(header=lambda data: data["provenance"]["versions"].update(mujoco="3.0"))
    assert "mujoco: 3.0 and" in open_run("run").verify(replay=True).replay.reason


def test_a_large_run_is_sampled_and_full_checks_all():
    with RaesWrapper(Counter(), "run") as env:
        play(env, 40)
    assert (
        open_run("run").verify().conformance.reason
        == "40 lifecycles; histories and surfaces of 20 episodes, 60 steps"
    )
    assert open_run("run").verify(full=True).conformance.reason.endswith("40 episodes, 120 steps")


def test_a_run_of_a_later_format_asks_for_an_upgrade(recorded):
    Path("run/run.json").write_bytes(
        documents.encode(documents.RunFile(version=documents.FORMAT_VERSION + 1))
    )
    with pytest.raises(RaesGymError, match="Upgrade"):
        open_run("run").verify()


def test_the_verb_prints_the_claims_and_exits_by_them(recorded, cli):
    code, printed = cli("verify", "run", "--replay", "--json")
    assert (code, json.loads(printed)["replay"]["status"]) == (0, "passed")
    Path("heavy.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1', max_episode_steps=2)"
    )
    code, printed = cli("verify", "run", "--env", "heavy.py:make")
    assert (code, "differs at step 2" in printed) == (1, True)
    code, printed = cli("verify", "run", "--env", "heavy:absent")
    assert (code, "has no absent" in printed) == (2, True)
    code, printed = cli("verify", "nowhere\x1b[2J")
    assert (code, "no run at" in printed, "\x1b" in printed) == (2, True, False)


def test_the_verb_prints_the_policy_and_the_signature_only_where_they_matter(cli):
    def names(*options):
        code, printed = cli("verify", "run", *options)
        return code, [line[:24].split() for line in printed.splitlines() if line[:6] in ("policy", "signat")]

    key = Ed25519PrivateKey.generate()
    Path("key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    Path("public.pem").write_bytes(
        key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    Path("left.py").write_text("def act(observation): return 0")
    raes_gym.evaluate("CartPole-v1", "random", 2, out="run", workers=1)
    assert names() == (0, [])
    assert names("--policy", "random", "--tolerance", "0") == (0, [["policy", "passed"]])
    assert names("--policy", "left.py:act") == (1, [["policy", "failed"]])
    assert names("--signer", "public.pem") == (1, [["signature", "failed"]])
    assert cli("sign", "run", "--key", "key.pem")[0] == 0
    assert names() == (0, [["signature", "not", "checked"]])
    assert names("--signer", "public.pem") == (0, [["signature", "passed"]])
