rollbook: 1
agent: mini-swe-agent
steps:
  - api: chat
    provider: '127.0.0.1'
    model: gpt-4.1
    system: |-
      You handle refunds for a small shop.
      Answer with exactly one command, in a fence of the language mswea_bash_command.
      Finish with `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`.
    send:
      - user: Refund order A1.
    answer:
      - text: |-
          I will find the order.
          ```mswea_bash_command
          grep A1 orders.txt
          ```
    usage: {input: 71, output: 38}

  - send:
      - user: |-
          <returncode>0</returncode>
          <output>
          A1 30
          </output>
    answer:
      - text: |-
          I will note its refund.
          ```mswea_bash_command
          echo 'A1 30' >> refunds.txt
          ```
    usage: {input: 117, output: 41}

  - send:
      - user: |-
          <returncode>0</returncode>
          <output>
          </output>
    answer:
      - text: |-
          That is all.
          ```mswea_bash_command
          echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT
          ```
    usage: {input: 164, output: 42}
    outcome: completed
