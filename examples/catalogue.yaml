# The event types that may be published, and which of their fields are personal.
events:
  - type: github.*
    personalData: ["**.*email*"]

  - type: order.placed
    identifiers: [orderId]
    personalData: [customer.name, customer.address]
    schema:
      type: object
      required: [orderId]

  - type: order.voided
    lifecycle: retracted
    retracts: [order.placed]
