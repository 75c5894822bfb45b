rollbook: 1
agent: smolagents
steps:
  - api: chat
    provider: '127.0.0.1'
    model: gpt-4.1
    options: {stop: ['Observation:', 'Calling tools:', '</code>']}
    system:
      system:
        - |
          You handle refunds for a small shop.
          Answer with a thought, and then with Python between <code> and </code>. You will be shown what it prints.
          You may call these functions, and must end with final_answer:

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
    usage: {input: 233, output: 40}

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
    usage: {input: 337, output: 46}
    outcome: completed
