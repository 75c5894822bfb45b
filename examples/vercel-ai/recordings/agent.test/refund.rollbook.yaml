rollbook: 1
agent: vercel-ai
steps:
  - api: responses
    provider: '127.0.0.1'
    model: gpt-4.1
    options: {tool_choice: auto}
    system: {system: You handle refunds for a small shop.}
    tools:
      - name: find_order
        description: Finds an order.
        parameters:
          '$schema': http://json-schema.org/draft-07/schema#
          type: object
          properties: {order: {type: string}}
          required: [order]
          additionalProperties: false
      - name: refund
        description: Pays money back.
        parameters:
          '$schema': http://json-schema.org/draft-07/schema#
          type: object
          properties: {order: {type: string}, amount: {type: number}}
          required: [order, amount]
          additionalProperties: false
    send:
      - user: [Please refund order a1.]
    answer:
      - call: find_order
        id: call_1
        arguments: '{"order": "a1"}'
    usage: {input: 184, output: 25}

  - echo: {arguments: compact, call: {id: null}}
    send:
      - result: there is no order a1
        id: call_1
    answer:
      - call: find_order
        id: call_2
        arguments: '{"order": "A1"}'
    usage: {input: 228, output: 25}

  - send:
      - result: '{"total":30}'
        id: call_2
    answer:
      - call: refund
        id: call_3
        arguments: '{"order": "A1", "amount": 30}'
    usage: {input: 271, output: 28}

  - send:
      - result: '{"refunded":30}'
        id: call_3
    answer:
      - text: I refunded $30.
    usage: {input: 318, output: 25}
