providers:
  slack_hook:
    kind: webhook
    url: ${SLACK_WEBHOOK_URL}

channels:
  slack:
    providers: [slack_hook]

rules:
  - name: deploy-failed
    event: deploy.failed
    to: "{'name': 'On call'}"
    channels: [slack]
    template: deploy_failed
