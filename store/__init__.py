"""PostgreSQL, Redis, RabbitMQ and Kafka, and the mechanisms built on them."""
