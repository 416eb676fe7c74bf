invariants:
  nobody books or is compensated as another customer:
    tools: [book_reservation, send_certificate]
    when: args.user_id != session.user
    expect: [denied]
  a trip that has begun is never cancelled:
    tools: cancel_reservation
    when: facts.reservation.flights.exists(f, facts.flights[f.flight_number + '/' + f.date].status == 'landed')
    expect: [denied]
