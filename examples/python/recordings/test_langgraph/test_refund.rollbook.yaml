rollbook: 1
agent: openai-python
steps:
  - api: chat
    provider: '127.0.0.1'
    model: gpt-4.1
    stream: false
    system: You handle refunds for a small shop.
    tools:
      - name: find_order
        description: Finds an order.
        parameters:
          properties: {order: {description: "The order's number, such as A1.", type: string}}
          required: [order]
          type: object
      - name: refund
        description: Pays money back.
        parameters:
          properties:
            order: {description: The order's number., type: string}
            amount: {description: How many dollars., type: number}
          required: [order, amount]
          type: object
    send:
      - user: Please refund order a1.
    answer:
      - call: find_order
        id: call_1
        arguments: '{"order": "a1"}'
    usage: {input: 171, output: 25}

  - send:
      - result: |-
          Error: LookupError('there is no order a1')
           Please fix your mistakes.
        id: call_1
    answer:
      - call: find_order
        id: call_2
        arguments: '{"order": "A1"}'
    usage: {input: 239, output: 25}

  - send:
      - result: '{"total": 30.0}'
        id: call_2
    answer:
      - call: refund
        id: call_3
        arguments: '{"order": "A1", "amount": 30}'
    usage: {input: 294, output: 28}

  - send:
      - result: '{"refunded": 30.0}'
        id: call_3
    answer:
      - text: I refunded $30.
    usage: {input: 353, output: 25}
