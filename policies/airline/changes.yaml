version: 1

variables:
  flights_differ: wanted_legs.exists(leg, !(leg in booked_legs)) || booked_legs.exists(leg, !(leg in wanted_legs))
  route: wanted_legs.map(leg, facts.flights[leg])
  last_stop: "booking.flight_type == 'round_trip' ? booking.origin : booking.destination"
  same_trip: >-
    size(route) > 0 && route[0].origin == booking.origin && route[size(route) - 1].destination == last_stop
    && route.exists(flight, flight.destination == booking.destination)
  paid_bags: math.greatest(0, args.total_baggages - bags_each[booking.cabin] * size(booking.passengers))
  just_booked: now - timestamp(booking.created_at + utc_offset) <= duration(free_cancellation)

deny:
  change-basic-economy:
    tools: update_reservation_flights
    when: booking.cabin == 'basic_economy' && flights_differ
    message: Basic economy flights cannot be changed. The cabin can, on the same flights.
  change-cabin-after-departure:
    tools: update_reservation_flights
    when: args.cabin != booking.cabin && departed
    message: The cabin cannot be changed once a flight of the reservation has left.
  change-closed-flight:
    tools: update_reservation_flights
    when: wanted_legs.exists(leg, !(leg in booked_legs) && !(leg in bookable_legs))
    message: Only flights whose status is "available" can be added.
  change-route:
    tools: update_reservation_flights
    when: flights_differ && !same_trip
    message: The trip must stay a ${booking.flight_type} from ${booking.origin} to ${booking.destination}.
  change-with-certificate:
    tools: update_reservation_flights
    when: args.payment_id in wallet && wallet[args.payment_id].source == 'certificate'
    message: A change is paid for, or refunded to, a credit card or a gift card.
  change-unknown-payment:
    tools: [update_reservation_flights, update_reservation_baggages]
    when: '!(args.payment_id in wallet)'
    message: Pay only with a method that is already in the customer's profile.

  bags-removed:
    tools: update_reservation_baggages
    when: args.total_baggages < booking.total_baggages
    message: Bags can be added but not removed. The reservation has ${booking.total_baggages}.
  bags-fee:
    tools: update_reservation_baggages
    # Bags that were paid for before an upgrade may stay paid for.
    when: args.nonfree_baggages < paid_bags || args.nonfree_baggages > math.greatest(paid_bags, booking.nonfree_baggages)
    message: With this customer's allowance, nonfree_baggages is ${paid_bags}.

  passenger-count:
    tools: update_reservation_passengers
    when: size(args.passengers) != size(booking.passengers)
    message: The number of passengers stays at ${size(booking.passengers)}. A human agent cannot change it either.

  cancel-after-departure:
    tools: cancel_reservation
    when: departed
    message: Part of this trip has been flown. Transfer the customer to a human agent.
  cancel-no-grounds:
    tools: cancel_reservation
    # Insurance covers only some reasons, but the call does not say which one the customer gave.
    when: >-
      !(booking.cabin == 'business' || booking.insurance == 'yes' || 'cancelled' in booked_statuses || just_booked)
    message: >-
      A reservation can be cancelled only within ${free_cancellation} of booking, in business class, with insurance,
      or when the airline has cancelled a flight.
