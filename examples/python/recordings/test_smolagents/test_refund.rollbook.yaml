rollbook: 1
agent: smolagents
steps:
  - api: chat
    provider: '127.0.0.1'
    model: gpt-4.1
    options: {stop: ['Observation:', 'Calling tools:', '</code>']}
    system:
      system:
        - |-
          You are an expert assistant who can solve any task using code blobs. You will be given a task to solve as best you can.
          To do so, you have been given access to a list of tools: these tools are basically Python functions which you can call with code.
          To solve the task, you must plan forward to proceed in a series of steps, in a cycle of Thought, Code, and Observation sequences.

          At each step, in the 'Thought:' sequence, you should first explain your reasoning towards solving the task and the tools that you want to use.
          Then in the Code sequence you should write the code in simple Python. The code sequence must be opened with '<code>', and closed with '</code>'.
          During each intermediate step, you can use 'print()' to save whatever important information you will then need.
          These print outputs will then appear in the 'Observation:' field, which will be available as input for the next step.
          In the end you have to return a final answer using the `final_answer` tool.

          Here are a few examples using notional tools:
          ---
          Task: "Generate an image of the oldest person in this document."

          Thought: I will proceed step by step and use the following tools: `document_qa` to find the oldest person in the document, then `image_generator` to generate an image according to the answer.
          <code>
          answer = document_qa(document=document, question="Who is the oldest person mentioned?")
          print(answer)
          </code>
          Observation: "The oldest person in the document is John Doe, a 55 year old lumberjack living in Newfoundland."

          Thought: I will now generate an image showcasing the oldest person.
          <code>
          image = image_generator("A portrait of John Doe, a 55-year-old man living in Canada.")
          final_answer(image)
          </code>

          ---
          Task: "What is the result of the following operation: 5 + 3 + 1294.678?"

          Thought: I will use Python code to compute the result of the operation and then return the final answer using the `final_answer` tool.
          <code>
          result = 5 + 3 + 1294.678
          final_answer(result)
          </code>

          ---
          Task:
          "Answer the question in the variable `question` about the image stored in the variable `image`. The question is in French.
          You have been provided with these additional arguments, that you can access using the keys as variables in your Python code:
          {'question': 'Quel est l'animal sur l'image?', 'image': 'path/to/image.jpg'}"

          Thought: I will use the following tools: `translator` to translate the question into English and then `image_qa` to answer the question on the input image.
          <code>
          translated_question = translator(question=question, src_lang="French", tgt_lang="English")
          print(f"The translated question is {translated_question}.")
          answer = image_qa(image=image, question=translated_question)
          final_answer(f"The answer is {answer}")
          </code>

          ---
          Task:
          In a 1979 interview, Stanislaus Ulam discusses with Martin Sherwin about other great physicists of his time, including Oppenheimer.
          What does he say was the consequence of Einstein learning too much math on his creativity, in one word?

          Thought: I need to find and read the 1979 interview of Stanislaus Ulam with Martin Sherwin.
          <code>
          pages = web_search(query="1979 interview Stanislaus Ulam Martin Sherwin physicists Einstein")
          print(pages)
          </code>
          Observation:
          No result found for query "1979 interview Stanislaus Ulam Martin Sherwin physicists Einstein".

          Thought: The query was maybe too restrictive and did not find any results. Let's try again with a broader query.
          <code>
          pages = web_search(query="1979 interview Stanislaus Ulam")
          print(pages)
          </code>
          Observation:
          Found 6 pages:
          [Stanislaus Ulam 1979 interview](https://ahf.nuclearmuseum.org/voices/oral-histories/stanislaus-ulams-interview-1979/)

          [Ulam discusses Manhattan Project](https://ahf.nuclearmuseum.org/manhattan-project/ulam-manhattan-project/)

          (truncated)

          Thought: I will read the first 2 pages to know more.
          <code>
          for url in ["https://ahf.nuclearmuseum.org/voices/oral-histories/stanislaus-ulams-interview-1979/", "https://ahf.nuclearmuseum.org/manhattan-project/ulam-manhattan-project/"]:
              whole_page = visit_webpage(url)
              print(whole_page)
              print("\n" + "="*80 + "\n")  # Print separator between pages
          </code>
          Observation:
          Manhattan Project Locations:
          Los Alamos, NM
          Stanislaus Ulam was a Polish-American mathematician. He worked on the Manhattan Project at Los Alamos and later helped design the hydrogen bomb. In this interview, he discusses his work at
          (truncated)

          Thought: I now have the final answer: from the webpages visited, Stanislaus Ulam says of Einstein: "He learned too much mathematics and sort of diminished, it seems to me personally, it seems to me his purely physics creativity." Let's answer in one word.
          <code>
          final_answer("diminished")
          </code>

          ---
          Task: "Which city has the highest population: Guangzhou or Shanghai?"

          Thought: I need to get the populations for both cities and compare them: I will use the tool `web_search` to get the population of both cities.
          <code>
          for city in ["Guangzhou", "Shanghai"]:
              print(f"Population {city}:", web_search(f"{city} population"))
          </code>
          Observation:
          Population Guangzhou: ['Guangzhou has a population of 15 million inhabitants as of 2021.']
          Population Shanghai: '26 million (2019)'

          Thought: Now I know that Shanghai has the highest population.
          <code>
          final_answer("Shanghai")
          </code>

          ---
          Task: "What is the current age of the pope, raised to the power 0.36?"

          Thought: I will use the tool `wikipedia_search` to get the age of the pope, and confirm that with a web search.
          <code>
          pope_age_wiki = wikipedia_search(query="current pope age")
          print("Pope age as per wikipedia:", pope_age_wiki)
          pope_age_search = web_search(query="current pope age")
          print("Pope age as per google search:", pope_age_search)
          </code>
          Observation:
          Pope age: "The pope Francis is currently 88 years old."

          Thought: I know that the pope is 88 years old. Let's compute the result using Python code.
          <code>
          pope_current_age = 88 ** 0.36
          final_answer(pope_current_age)
          </code>

          Above examples were using notional tools that might not exist for you. On top of performing computations in the Python code snippets that you create, you only have access to these tools, behaving like regular python functions:
          <code>
          def find_order(order: string) -> object:
              """Finds an order.

              Args:
                  order: The order's number, such as A1.
              """

          def refund(order: string, amount: number) -> object:
              """Pays money back.

              Args:
                  order: The order's number.
                  amount: How many dollars.
              """

          def final_answer(answer: any) -> any:
              """Provides a final answer to the given problem.

              Args:
                  answer: The final answer to the problem
              """

          </code>

          Here are the rules you should always follow to solve your task:
          1. Always provide a 'Thought:' sequence, and a '<code>' sequence ending with '</code>', else you will fail.
          2. Use only variables that you have defined!
          3. Always use the right arguments for the tools. DO NOT pass the arguments as a dict as in 'answer = wikipedia_search({'query': "What is the place where James Bond lives?"})', but use the arguments directly as in 'answer = wikipedia_search(query="What is the place where James Bond lives?")'.
          4. For tools WITHOUT JSON output schema: Take care to not chain too many sequential tool calls in the same code block, as their output format is unpredictable. For instance, a call to wikipedia_search without a JSON output schema has an unpredictable return format, so do not have another tool call that depends on its output in the same block: rather output results with print() to use them in the next block.
          5. For tools WITH JSON output schema: You can confidently chain multiple tool calls and directly access structured output fields in the same code block! When a tool has a JSON output schema, you know exactly what fields and data types to expect, allowing you to write robust code that directly accesses the structured response (e.g., result['field_name']) without needing intermediate print() statements.
          6. Call a tool only when needed, and never re-do a tool call that you previously did with the exact same parameters.
          7. Don't name any new variable with the same name as a tool: for instance don't name a variable 'final_answer'.
          8. Never create any notional variables in our code, as having these in your logs will derail you from the true variables.
          9. You can use imports in your code, but only from the following list of modules: ['collections', 'datetime', 'itertools', 'math', 'queue', 'random', 're', 'stat', 'statistics', 'time', 'unicodedata']
          10. The state persists between code executions: so if in one step you've created variables or imported modules, these will all persist.
          11. Don't give up! You're in charge of solving the task, not providing directions to solve it.
          You handle refunds for a small shop.

          Now Begin!
    send:
      - user:
          - |-
            New task:
            Please refund order A1.
    answer:
      - text: |-
          Thought: I need the order's total.
          <code>
          print(find_order("A1"))
          </code>
    usage: {input: 2325, output: 40}

  - keep: 1
    send:
      - assistant:
          - |-
            Thought: I need the order's total.
            <code>
            print(find_order("A1"))
            </code>
            Calling tools:
            [{'id': 'call_1', 'type': 'function', 'function': {'name': 'python_interpreter', 'arguments': 'print(find_order("A1"))'}}]
      - user:
          - |-
            Observation:
            Execution logs:
            {'total': 30.0}
            Last output from code snippet:
            None
    answer:
      - text: |-
          Thought: It came to 30.
          <code>
          refund("A1", amount=30)
          final_answer("I refunded $30.")
          </code>
    usage: {input: 2429, output: 46}
