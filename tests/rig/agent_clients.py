"""Runs the conversations that `agents.py` describes on standard input, in its own environment."""

import asyncio
import json
import sys
from functools import partial

import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

JOB = json.load(sys.stdin)
AT_A_TIME = 6


def get_tide(port: str) -> str:
    """The next high tide"""
    return "High tide is at 14:05."


def get_wind(area: str) -> str:
    """The wind"""
    return "The wind is force 3."


async def with_pydantic_ai(model_class, questions):
    if model_class is AnthropicModel:
        provider = AnthropicProvider(base_url=JOB["url"].removesuffix("/v1"), api_key=JOB["key"])
    else:
        provider = OpenAIProvider(base_url=JOB["url"], api_key=JOB["key"])
    model = model_class(JOB["model"], provider=provider)
    agent = pydantic_ai.Agent(model, instructions="Help a sailor.", tools=[get_tide, get_wind])

    async def read_all(_, events):
        async for _ in events:
            pass

    history = []
    for question, stop in questions:
        settings = {"temperature": 0, "max_tokens": 200} | (
            {"stop_sequences": [stop]} if stop else {}
        )
        result = await agent.run(
            question,
            message_history=history,
            model_settings=settings,
            event_stream_handler=read_all,
        )
        history = result.all_messages()


async def with_langchain(questions):
    history = []
    for question, stop in questions:
        model = ChatOpenAI(
            model=JOB["model"],
            base_url=JOB["url"],
            api_key=JOB["key"],
            temperature=0,
            streaming=True,
            stop=[stop] if stop else None,
        )
        agent = create_agent(model, [get_tide, get_wind], system_prompt="Help a sailor.")
        history = (await agent.ainvoke({"messages": [*history, ("user", question)]}))["messages"]


FRAMEWORKS = {
    "pydantic-ai": partial(with_pydantic_ai, OpenAIChatModel),
    "pydantic-ai/responses": partial(with_pydantic_ai, OpenAIResponsesModel),
    "pydantic-ai/messages": partial(with_pydantic_ai, AnthropicModel),
    "langchain": with_langchain,
}


async def main():
    slots = asyncio.Semaphore(AT_A_TIME)

    async def run(framework, questions):
        async with slots:
            await FRAMEWORKS[framework](questions)

    runs = (run(*each) for each in JOB["conversations"])
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    print(json.dumps({number: repr(each) for number, each in enumerate(outcomes) if each}))


asyncio.run(main())
