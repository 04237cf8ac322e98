"""Run one scripted agent in each real framework.

A script is a generator. It yields a list of (tool, arguments) for each model response, is sent the
results as the framework shows them to the model, and returns its final answer.
"""

import asyncio
import json
from itertools import takewhile
from uuid import uuid4

import agents
import pydantic_ai
import strands
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types import responses
from pydantic_ai import messages as pydantic_messages
from pydantic_ai.models.function import FunctionModel
from strands.models import Model

from otel_loopdetect.guard import openai_agents as agents_guard
from otel_loopdetect.guard import strands as strands_guard
from otel_loopdetect.guard.langchain import LoopGuardMiddleware
from otel_loopdetect.guard.pydantic_ai import LoopGuardCapability

agents.set_trace_processors([])  # The default one sends to OpenAI.


class Brain:
    def __init__(self, script):
        self._script = script
        self.model_calls = 0
        self.seen = []

    def think(self, results):
        """A list of (call id, tool, arguments), or the final answer."""
        self.model_calls += 1
        self.seen += results
        try:
            asked = self._script.send(results if self.model_calls > 1 else None)
        except StopIteration as end:
            return end.value or "done"
        return [(f"call_{uuid4().hex}", tool, arguments) for tool, arguments in asked]


def _tail(items, is_result):
    return list(takewhile(is_result, reversed(items)))[::-1]


class LangChainModel(BaseChatModel):
    think: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        results = _tail(messages, lambda message: isinstance(message, ToolMessage))
        reply = self.think([message.content for message in results])
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            calls = [{"id": id_, "name": tool, "args": args} for id_, tool, args in reply]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def pydantic_model(brain):
    def respond(messages, _info):
        kinds = (pydantic_messages.ToolReturnPart, pydantic_messages.RetryPromptPart)
        reply = brain.think([p.content for p in messages[-1].parts if isinstance(p, kinds)])
        if isinstance(reply, str):
            return pydantic_messages.ModelResponse([pydantic_messages.TextPart(reply)])
        parts = [pydantic_messages.ToolCallPart(tool, args, id_) for id_, tool, args in reply]
        return pydantic_messages.ModelResponse(parts)

    return FunctionModel(respond)


class AgentsModel(agents.Model):
    def __init__(self, brain):
        self._brain = brain

    async def get_response(self, system_instructions, input, *_args, **_options):
        results = _tail(input, lambda item: item.get("type") == "function_call_output")
        reply = self._brain.think([item["output"] for item in results])
        if isinstance(reply, str):
            text = responses.ResponseOutputText(type="output_text", text=reply, annotations=[])
            output = [
                responses.ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            ]
        else:
            output = [
                responses.ResponseFunctionToolCall(
                    type="function_call", call_id=id_, name=tool, arguments=json.dumps(args)
                )
                for id_, tool, args in reply
            ]
        return agents.ModelResponse(output=output, usage=agents.Usage(), response_id=None)

    async def stream_response(self, *args, **options):
        output = (await self.get_response(*args, **options)).output
        response = responses.Response.model_construct(id="r", output=output, usage=None)
        yield responses.ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=0
        )


class StrandsModel(Model):
    def __init__(self, brain):
        self._brain = brain

    def update_config(self, **config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *args, **options):
        raise NotImplementedError

    async def stream(self, messages, *_args, **_options):
        blocks = [block["toolResult"] for block in messages[-1]["content"] if "toolResult" in block]
        reply = self._brain.think([block["content"][0].get("text") for block in blocks])
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn"}}
            return
        for id_, tool, args in reply:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id_, "name": tool}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(args)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use"}}


PROMPT = "Please see to it."


def langchain_agent(brain, tools, guard, **options):
    middleware = [LoopGuardMiddleware(guard), *options.pop("middleware", ())]
    return create_agent(LangChainModel(think=brain.think), tools, middleware=middleware, **options)


async def in_langchain(brain, tools, guard):
    state = await langchain_agent(brain, tools, guard).ainvoke({"messages": [("user", PROMPT)]})
    return state["messages"][-1].content


async def in_langchain_sync(brain, tools, guard):
    agent = langchain_agent(brain, tools, guard)
    state = await asyncio.to_thread(agent.invoke, {"messages": [("user", PROMPT)]})
    return state["messages"][-1].content


async def in_pydantic_ai(brain, tools, guard, capabilities=()):
    capabilities = [LoopGuardCapability(guard), *capabilities]
    agent = pydantic_ai.Agent(pydantic_model(brain), tools=tools, capabilities=capabilities)
    return (await agent.run(PROMPT)).output


def openai_agent(brain, tools, name="support"):
    tools = [agents.function_tool(tool) for tool in tools]
    return agents.Agent(name, model=AgentsModel(brain), tools=tools)


async def in_openai_agents(brain, tools, guard):
    hooks = agents_guard.LoopGuardHooks(guard)
    result = await agents.Runner.run(openai_agent(brain, tools), PROMPT, hooks=hooks, max_turns=50)
    return result.final_output


async def in_openai_agents_streamed(brain, tools, guard):
    hooks = agents_guard.LoopGuardHooks(guard)
    agent = openai_agent(brain, tools)
    result = agents.Runner.run_streamed(agent, PROMPT, hooks=hooks, max_turns=50)
    async for _ in result.stream_events():
        pass
    return result.final_output


def strands_agent(brain, tools, hooks, **options):
    tools = [strands.tool(tool) for tool in tools]
    return strands.Agent(
        model=StrandsModel(brain), tools=tools, hooks=hooks, callback_handler=None, **options
    )


async def in_strands(brain, tools, guard):
    agent = strands_agent(brain, tools, [strands_guard.LoopGuardHooks(guard)])
    return str(await agent.invoke_async(PROMPT)).strip()


FRAMEWORKS = [
    in_langchain,
    in_langchain_sync,
    in_pydantic_ai,
    in_openai_agents,
    in_openai_agents_streamed,
    in_strands,
]
