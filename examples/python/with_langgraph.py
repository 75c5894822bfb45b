"""LangGraph: a graph that loops between the model and its tools, and tells the model of their errors."""

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from shop import INSTRUCTIONS, find_order, refund

model = ChatOpenAI(model="gpt-4.1").bind_tools([find_order, refund])


def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [model.invoke([SystemMessage(INSTRUCTIONS), *state["messages"]])]}


graph = StateGraph(MessagesState)
graph.add_node("think", think)
graph.add_node("tools", ToolNode([find_order, refund], handle_tool_errors=True))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")


def answer(question: str) -> str:
    state = graph.compile().invoke(MessagesState(messages=[HumanMessage(question)]))
    return str(state["messages"][-1].text)
