# What the host looks up in the airline's database, just before a call. The model has no say in any of it.
version: 1

facts:
  user:  # the customer
    type: object
    required: [membership, payment_methods]
    properties:
      membership: {enum: [regular, silver, gold]}
      payment_methods:  # by id
        type: object
        additionalProperties:
          type: object
          required: [source]
          properties:
            source: {enum: [certificate, credit_card, gift_card]}

  reservation:  # the one that the call names
    type: object
    required: [user_id, origin, destination, flight_type, cabin, flights, passengers, created_at, total_baggages,
               nonfree_baggages, insurance]
    properties:
      user_id: {type: string}
      origin: {type: string}
      destination: {type: string}
      flight_type: {enum: [one_way, round_trip]}
      cabin: {enum: [basic_economy, economy, business]}
      flights:
        type: array
        items:
          type: object
          required: [flight_number, date]
          properties:
            flight_number: {type: string}
            date: {type: string}
      passengers: {type: array}
      created_at: {type: string}
      total_baggages: {type: integer}
      nonfree_baggages: {type: integer}
      insurance: {enum: ['yes', 'no']}

  flights:  # those in the call and in its reservation, by NUMBER/DATE
    type: object
    additionalProperties:
      type: object
      required: [origin, destination, status]
      properties:
        origin: {type: string}
        destination: {type: string}
        status: {enum: [available, on time, delayed, flying, landed, cancelled]}

  user_reservations:  # a summary of each of the customer's reservations
    type: array
    items:
      type: object
      required: [reservation_id, cabin, insurance, passengers, flight_statuses]
      properties:
        reservation_id: {type: string}
        cabin: {enum: [basic_economy, economy, business]}
        insurance: {enum: ['yes', 'no']}
        passengers: {type: integer}
        flight_statuses: {type: array, items: {type: string}}
