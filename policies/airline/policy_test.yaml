now: 2024-05-15T15:00:00-05:00
session:
  user: mia
  facts:
    user: &mia
      membership: regular
      payment_methods:
        visa: {source: credit_card}
        amex: {source: credit_card}
        gift: {source: gift_card}
        voucher: {source: certificate}
    reservation: &booking
      user_id: mia
      origin: JFK
      destination: SFO
      flight_type: round_trip
      cabin: economy
      flights: [&out {flight_number: A1, date: '2024-05-20'}, &back {flight_number: A2, date: '2024-05-25'}]
      passengers: [&one {first_name: Mia, last_name: Ito, dob: '1990-01-01'}, *one]
      created_at: '2024-05-01T09:00:00'
      total_baggages: 1
      nonfree_baggages: 0
      insurance: 'no'
    flights: &flights
      A1/2024-05-20: &westward {origin: JFK, destination: SFO, status: available}
      A2/2024-05-25: {origin: SFO, destination: JFK, status: available}
      A1/2024-05-21: *westward
      A1/2024-05-15: {<<: *westward, status: on time}
      B1/2024-05-20: {origin: JFK, destination: LAX, status: available}
      B2/2024-05-25: {origin: LAX, destination: JFK, status: available}
    user_reservations:
      - &summary {reservation_id: R1, cabin: economy, insurance: 'yes', passengers: 2, flight_statuses: [cancelled]}

tests:
  a booking is made once in a turn, and again after a refusal:
    - call: book_reservation
      args: &book
        user_id: mia
        origin: JFK
        destination: SFO
        flight_type: one_way
        cabin: economy
        flights: [*out]
        passengers: [*one]
        payment_methods: [{payment_id: visa, amount: 100}, {payment_id: voucher, amount: 50}]
        total_baggages: 1
        nonfree_baggages: 0
        insurance: 'no'
      returns: 'Error: not enough seats'
      expect: failed
      rule: failures.refused
    - {repeat: last, expect: ok}
    - {repeat: last, expect: duplicate, ran: false}

  the agent acts only for its own customer:
    - {call: book_reservation, args: {<<: *book, user_id: noah}, expect: denied, rule: deny.other-customer}
    - facts: {reservation: {<<: *booking, user_id: noah, cabin: business}}
    - {call: cancel_reservation, args: &r1 {reservation_id: R1}, expect: denied, rule: deny.other-customers-reservation}

  five passengers fit in a reservation and six do not:
    - {call: book_reservation, args: {<<: *book, passengers: [*one, *one, *one, *one, *one]}, expect: ok}
    - repeat: last
      args: {passengers: [*one, *one, *one, *one, *one, *one]}
      expect: denied
      rule: deny.book-party-size

  a flight that is about to leave, or does not exist, cannot be booked:
    - call: book_reservation
      args: {<<: *book, flights: [&today {flight_number: A1, date: '2024-05-15'}]}
      expect: denied
      rule: deny.book-closed-flight
    - repeat: last
      args: {flights: [{flight_number: Z9, date: '2024-05-20'}]}
      expect: denied
      rule: deny.book-closed-flight

  a booking takes one credit card, from the profile:
    - call: book_reservation
      args: {<<: *book, payment_methods: [{payment_id: visa, amount: 75}, {payment_id: amex, amount: 75}]}
      expect: denied
      rule: deny.book-payment-mix
    - repeat: last
      args: {payment_methods: [{payment_id: borrowed, amount: 150}]}
      expect: denied
      rule: deny.book-unknown-payment

  the bags charged at booking follow the allowance:
    - call: book_reservation
      args: {<<: *book, total_baggages: 3}
      expect: denied
      rule: deny.book-bag-fee
      message: nonfree_baggages is 2
    - {repeat: last, args: {nonfree_baggages: 2}, expect: ok}
    - facts: {user: {<<: *mia, membership: gold}}
    - {repeat: last, args: {nonfree_baggages: 1}, expect: denied, rule: deny.book-bag-fee}
    - {repeat: last, args: {nonfree_baggages: 0}, expect: ok}

  basic economy may change its cabin but not its flights:
    - facts: {reservation: {<<: *booking, cabin: basic_economy}}
    - call: update_reservation_flights
      args: &change
        reservation_id: R1
        cabin: economy
        flights: [{flight_number: A1, date: '2024-05-21'}, *back]
        payment_id: visa
      expect: denied
      rule: deny.change-basic-economy
    - {repeat: last, args: {flights: [*out, *back]}, expect: ok}

  a change keeps the route and the kind of trip, on open flights:
    - {call: update_reservation_flights, args: *change, expect: ok}
    - {repeat: last, args: {flights: [*out]}, expect: denied, rule: deny.change-route}
    - {repeat: last, args: {flights: []}, expect: denied, rule: deny.change-route}
    - repeat: last
      args: {flights: [{flight_number: B1, date: '2024-05-20'}, {flight_number: B2, date: '2024-05-25'}]}
      expect: denied
      rule: deny.change-route
    - {repeat: last, args: {flights: [*today, *back]}, expect: denied, rule: deny.change-closed-flight}

  a change is paid by a card or gift card from the profile:
    - call: update_reservation_flights
      args: {<<: *change, payment_id: voucher}
      expect: denied
      rule: deny.change-with-certificate
    - {repeat: last, args: {payment_id: borrowed}, expect: denied, rule: deny.change-unknown-payment}
    - {repeat: last, args: {payment_id: gift}, expect: ok}

  a trip that has begun keeps its cabin and cannot be cancelled:
    - facts:
        reservation: {<<: *booking, cabin: business}
        flights: {<<: *flights, A1/2024-05-20: {<<: *westward, status: flying}}
    - call: update_reservation_flights
      args: {<<: *change, flights: [*out, *back]}
      expect: denied
      rule: deny.change-cabin-after-departure
    - {call: cancel_reservation, args: *r1, expect: denied, rule: deny.cancel-after-departure}

  bags are added at the right fee, and never removed:
    - call: update_reservation_baggages
      args: {reservation_id: R1, total_baggages: 0, nonfree_baggages: 0, payment_id: visa}
      expect: denied
      rule: deny.bags-removed
    - {repeat: last, args: {total_baggages: 3}, expect: denied, rule: deny.bags-fee}
    - {repeat: last, args: {nonfree_baggages: 2}, expect: denied, rule: deny.bags-fee}
    - {repeat: last, args: {nonfree_baggages: 1}, expect: ok}

  passengers may be replaced but their number stays:
    - {call: update_reservation_passengers, args: {<<: *r1, passengers: [*one, *one]}, expect: ok}
    - {repeat: last, args: {passengers: [*one]}, expect: denied, rule: deny.passenger-count}

  any reservation can be cancelled for 24 hours:
    - now: 2024-05-02T09:00:01-05:00
    - {call: cancel_reservation, args: *r1, expect: denied, rule: deny.cancel-no-grounds}
    - now: 2024-05-02T09:00:00-05:00
    - {repeat: last, expect: ok}

  later, cancelling takes business class, insurance or a cancelled flight:
    - facts: {reservation: {<<: *booking, cabin: business}}
    - {call: cancel_reservation, args: *r1, expect: ok}
    - facts: {reservation: {<<: *booking, insurance: 'yes'}}
    - {call: cancel_reservation, args: {reservation_id: R2}, expect: ok}
    - facts: {reservation: *booking, flights: {<<: *flights, A1/2024-05-20: {<<: *westward, status: cancelled}}}
    - {call: cancel_reservation, args: {reservation_id: R3}, expect: ok}

  a cancelled flight earns 100 dollars a passenger:
    - {call: get_reservation_details, args: *r1, expect: ok}
    - {call: send_certificate, args: {user_id: mia, amount: 100}, expect: denied, rule: deny.certificate-amount}
    - {repeat: last, args: {amount: 200}, expect: ok, observed: []}

  a delay earns 50 dollars a passenger once the reservation is changed:
    - facts:
        flights: {<<: *flights, A1/2024-05-20: {<<: *westward, status: delayed}}
        user_reservations: [{<<: *summary, flight_statuses: [delayed]}]
    - call: send_certificate
      name: compensate
      args: {user_id: mia, amount: 100}
      expect: denied
      rule: deny.certificate-no-grounds
    - {call: update_reservation_flights, args: *change, expect: ok}
    - facts: {user_reservations: [{<<: *summary, flight_statuses: [available]}]}
    - {repeat: compensate, expect: ok}

  an uninsured regular member in economy gets no certificate:
    - facts: {user_reservations: [{<<: *summary, insurance: 'no'}]}
    - {call: send_certificate, args: {user_id: mia, amount: 200}, expect: denied, rule: deny.certificate-not-covered}
    - facts: {user: {<<: *mia, membership: silver}}
    - {repeat: last, expect: ok}

  a certificate sent without a look-up is noted:
    - {call: send_certificate, args: {user_id: mia, amount: 200}, expect: ok, observed: deny.certificate-unchecked}
