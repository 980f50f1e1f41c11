variables:
  order_id: {example: A-456}
  stops: {example: 2}
push:
  title: Almost there
  body: "Order {{ data.order_id }} is {{ data.stops|plural(one='# stop', other='# stops') }} away."
  data:
    order_id: "{{ data.order_id }}"
sms:
  text: "Order {{ data.order_id }} is almost there."
in_app:
  title: "Order {{ data.order_id }} is almost there"
  url: "/orders/{{ data.order_id|urlencode }}"
