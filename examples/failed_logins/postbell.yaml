namespace: shop

# The logins topic is not a source: only the alerts that agent.py makes of it reach the router.

providers:
  sendgrid:
    kind: sendgrid
    api_key: ${SENDGRID_API_KEY}
    from: Example Shop <security@example.com>
    base_url: ${SENDGRID_URL}

channels:
  email:
    providers: [sendgrid]

rules:
  - name: failed-logins
    event: security.failed_logins
    channels: [email]
    priority: critical
    template: failed_logins
