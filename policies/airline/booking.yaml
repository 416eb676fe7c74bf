version: 1

variables:
  payment_kinds: args.payment_methods.filter(p, p.payment_id in wallet).map(p, wallet[p.payment_id].source)
  paid_bags_at_booking: math.greatest(0, args.total_baggages - bags_each[args.cabin] * size(args.passengers))

deny:
  book-party-size:
    tools: book_reservation
    when: size(args.passengers) > max_passengers
    message: A reservation holds ${max_passengers} passengers at most.
  book-closed-flight:
    tools: book_reservation
    when: bookable_legs != wanted_legs
    message: Only flights whose status is "available" can be booked.
  book-unknown-payment:
    tools: book_reservation
    when: args.payment_methods.exists(p, !(p.payment_id in wallet))
    message: Pay only with methods that are already in the customer's profile.
  book-payment-mix:
    tools: book_reservation
    when: max_payments.exists(kind, most, size(payment_kinds.filter(k, k == kind)) > most)
    message: >-
      A reservation takes at most ${max_payments.certificate} certificate, ${max_payments.credit_card} credit card
      and ${max_payments.gift_card} gift cards.
  book-bag-fee:
    tools: book_reservation
    when: args.nonfree_baggages != paid_bags_at_booking
    message: With this customer's allowance, nonfree_baggages is ${paid_bags_at_booking}.
