slack:
  json:
    text: A deploy failed
    blocks:
      - type: section
        text:
          type: plain_text   # unlike mrkdwn, it cannot be made to mention or link
          emoji: false
          text: "{{ data.service }} failed: {{ data.error }}"
