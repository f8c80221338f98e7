strimzi-pool-brokers:
  key: watchkeeper.dev/kafka-brokers
  resource: kafkanodepools.kafka.strimzi.io
  optional: true
  where: "'broker' in object.?spec.?roles.orValue([])"
  sum: object.spec.replicas

strimzi-kafka-brokers:
  key: watchkeeper.dev/kafka-brokers
  resource: kafkas.kafka.strimzi.io
  optional: true
  # With this annotation Strimzi ignores the Kafka's own replicas, and the pools count.
  where: object.metadata.?annotations[?'strimzi.io/node-pools'].orValue('').lowerAscii() != 'enabled'
  sum: object.?spec.?kafka.?replicas.orValue(0)
