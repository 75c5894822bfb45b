rollbook: 1
agent: pydantic-ai
steps:
  - api: responses
    provider: '127.0.0.1'
    model: gpt-4.1
    stream: false
    options: {tool_choice: required}
    system: You handle refunds for a small shop.
    tools:
      - name: find_order
        parameters:
          additionalProperties: false
          properties: {order: {description: "The order's number, such as A1.", type: string}}
          required: [order]
          type: object
        description: Finds an order.
        strict: true
      - name: refund
        parameters:
          additionalProperties: false
          properties:
            order: {description: The order's number., type: string}
            amount: {description: How many dollars., type: number}
          required: [order, amount]
          type: object
        description: Pays money back.
        strict: true
      - name: final_result
        parameters:
          properties: {refunded: {type: number}, message: {type: string}}
          required: [refunded, message]
          type: object
          additionalProperties: false
        description: What became of the customer's request.
        strict: true
    send:
      - user: Please refund order A1.
    answer:
      - call: find_order
        id: call_1
        arguments: '{"order": "A1"}'
    usage: {input: 258, output: 25}

  - echo: {arguments: compact, call: {id: null}}
    send:
      - result: '{"total":30.0}'
        id: call_1
    answer:
      - call: refund
        id: call_2
        arguments: '{"order": "A1", "amount": 30}'
    usage: {input: 301, output: 28}

  - send:
      - result: '{"refunded":30.0}'
        id: call_2
    answer:
      - call: final_result
        id: call_3
        arguments: '{"refunded": 30}'
    usage: {input: 348, output: 25}

  - send:
      - result: '{"error":[{"type":"missing","loc":["message"],"msg":"Field required","input":{"refunded":30}}]}'
        id: call_3
    answer:
      - call: final_result
        id: call_4
        arguments: '{"refunded": 30, "message": "I refunded $30."}'
    usage: {input: 416, output: 33}
    outcome: completed
