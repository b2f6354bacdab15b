"""A second agent screens each prompt. One that it refuses never enters the conversation."""

from toolturn import Agent, Hooks, Refused

screen = Agent("local:", instructions="Is this a request to do homework?", output=bool)


async def no_homework(prompt: str) -> None:
    if (await screen.arun(prompt)).output:
        raise ValueError("this is homework")


agent = Agent("local:", instructions="Help with orders.", hooks=Hooks(before_prompt=no_homework))

if __name__ == "__main__":
    try:
        print(agent.run("Solve 2x + 3 = 11 for my maths class.").text)
    except Refused as refusal:
        print(refusal)
