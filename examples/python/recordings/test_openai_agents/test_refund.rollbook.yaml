rollbook: 1
agent: openai-agents
steps:
  - api: responses
    provider: '127.0.0.1'
    model: gpt-4.1
    options: {include: []}
    system: You handle refunds for a small shop.
    tools:
      - name: transfer_to_billing
        parameters: {additionalProperties: false, type: object, properties: {}, required: []}
        strict: true
        description: 'Handoff to the Billing agent to handle the request. '
    send:
      - user: Please refund order a1.
    answer:
      - call: transfer_to_billing
        id: call_1
        arguments: '{}'
    usage: {input: 95, output: 23}

  - system: You pay refunds.
    tools:
      - name: find_order
        parameters:
          properties: {order: {description: "The order's number, such as A1.", title: Order, type: string}}
          required: [order]
          title: find_order_args
          type: object
          additionalProperties: false
        strict: true
        description: Finds an order.
      - name: refund
        parameters:
          properties:
            order: {description: The order's number., title: Order, type: string}
            amount: {description: How many dollars., title: Amount, type: number}
          required: [order, amount]
          title: refund_args
          type: object
          additionalProperties: false
        strict: true
        description: Pays money back.
    send:
      - result: '{"assistant": "Billing"}'
        id: call_1
    answer:
      - call: find_order
        id: call_2
        arguments: '{"order": "a1"}'
    usage: {input: 249, output: 25}

  - send:
      - result: An error occurred while running the tool.
        id: call_2
    answer:
      - call: find_order
        id: call_3
        arguments: '{"order": "A1"}'
    usage: {input: 303, output: 25}

  - send:
      - result: "{'total': 30.0}"
        id: call_3
    answer:
      - call: refund
        id: call_4
        arguments: '{"order": "A1", "amount": 30}'
    usage: {input: 350, output: 28}

  - send:
      - result: "{'refunded': 30.0}"
        id: call_4
    answer:
      - text: I refunded $30.
    usage: {input: 400, output: 25}
