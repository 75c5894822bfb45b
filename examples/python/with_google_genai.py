"""google-genai: the SDK calls the functions by itself."""

from google import genai
from google.genai.types import GenerateContentConfig

from shop import INSTRUCTIONS, find_order, refund


def answer(question: str) -> str:
    config = GenerateContentConfig(system_instruction=INSTRUCTIONS, tools=[find_order, refund])
    with genai.Client() as client:
        return client.chats.create(model="gemini-2.5-flash", config=config).send_message(question).text or ""
