rollbook: 1
agent: google-genai-sdk
steps:
  - api: gemini
    provider: '127.0.0.1'
    model: gemini-2.5-flash
    options: {generationConfig: {}}
    system: {user: You handle refunds for a small shop.}
    tools:
      - functionDeclarations:
          - description: |-
              Finds an order.

              Args:
                  order: The order's number, such as A1.
            name: find_order
            parameters_json_schema: {type: object, properties: {order: {type: string}}, required: [order]}
            response_json_schema: {additionalProperties: {type: number}, type: object}
          - description: |-
              Pays money back.

              Args:
                  order: The order's number.
                  amount: How many dollars.
            name: refund
            parameters_json_schema:
              type: object
              properties: {order: {type: string}, amount: {type: number}}
              required: [order, amount]
            response_json_schema: {additionalProperties: {type: number}, type: object}
    send:
      - user: Please refund order a1.
    answer:
      - call: find_order
        id: call_1
        arguments: {order: a1}
    usage: {input: 240, output: 25}

  - send:
      - result:
          error: "Failed to invoke function find_order with converted arguments {'order': 'a1'} from model returned function call argument {'order': 'a1'} because of error there is no order a1"
        name: find_order
        id: call_1
    answer:
      - call: find_order
        id: call_2
        arguments: {order: A1}
    usage: {input: 341, output: 25}

  - send:
      - result: {result: {total: 30.0}}
        name: find_order
        id: call_2
    answer:
      - call: refund
        id: call_3
        arguments: {order: A1, amount: 30}
    usage: {input: 401, output: 28}

  - send:
      - result: {result: {refunded: 30}}
        name: refund
        id: call_3
    answer:
      - text: I refunded $30.
    usage: {input: 463, output: 25}
