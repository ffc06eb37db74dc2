"""A language model plays a served evaluation, knowing only what the server says of the task.

pip install transformers torch
python examples/language_agent.py                                serves example:cartpole to itself
RAES_GYM_TOKEN=... python examples/language_agent.py --url URL   plays someone's `raes-gym serve`
"""

import argparse
import os
import re

import numpy as np

import raes_gym


def local_model(name):
    """A function from a prompt to the reply and its token usage. Put any other model's API here."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)

    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        length = inputs["input_ids"].shape[1]
        reply = model.float().generate(**inputs, max_new_tokens=12, do_sample=False)[0, length:]
        usage = {"input_tokens": length, "output_tokens": len(reply)}
        return tokenizer.decode(reply, skip_special_tokens=True), usage

    return ask


def choice_in(reply, names, eligible):
    """The first eligible action that the reply gives by name or number; else the first eligible one."""
    for word in re.findall(r"[\w-]+", reply.lower()):
        for number in eligible:
            if word in (str(number), names[number].lower()):
                return number
    return eligible[0]


def play(env, ask):
    names = {int(number): each["name"] for each in env.description["actions"] for number in each["choices"]}
    if not names:
        raise SystemExit("This agent only chooses among discrete actions.")
    while env.episodes_left:
        observation, _ = env.reset()
        over = False
        while not over:
            eligible = (np.flatnonzero(env.action_masks()) + min(names)).tolist()
            with np.printoptions(precision=2, suppress=True):
                question = f"observation = {observation}\nWhich action do you send? Answer in one word."
            reply, usage = ask(f"{env.description['text']}\n\n{question}")
            action = choice_in(reply, names, eligible)
            observation, _, terminated, truncated, _ = env.step(action, note=reply, usage=usage)
            over = terminated or truncated


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--url")
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--out", default="runs/language-agent")
    options = parser.parse_args()
    ask = local_model(options.model)
    if options.url:
        with raes_gym.connect(options.url, token=os.environ["RAES_GYM_TOKEN"]) as env:
            play(env, ask)
        return
    with raes_gym.serve("example:cartpole", options.episodes, options.out, policy_id=options.model) as server:
        with raes_gym.connect(server.url, token=server.token) as env:
            play(env, ask)
        print(server.wait().summary())
    print(f"Read what it said with: raes-gym show {options.out} --episode 0")


if __name__ == "__main__":
    main()
