# An airline's customer service agent, after the written policy of Sierra Research's tau2-bench.
#
# Only what a call and the airline's records can decide is here. What was said in the conversation is left to the
# prompt: the customer's yes, the reason for a cancellation, and whether they asked for compensation.
version: 1
name: airline
catalog: tools.json

constants:
  utc_offset: '-05:00'  # the airline's records carry no zone
  free_cancellation: 24h
  max_passengers: 5
  max_payments: {certificate: 1, credit_card: 1, gift_card: 3}
  free_bags:  # for each passenger
    regular: {basic_economy: 0, economy: 1, business: 2}
    silver: {basic_economy: 1, economy: 2, business: 3}
    gold: {basic_economy: 2, economy: 3, business: 4}
  cancellation_dollars: 100  # compensation, for each passenger
  delay_dollars: 50

variables:
  booking: facts.reservation
  wallet: facts.user.payment_methods
  bags_each: free_bags[facts.user.membership]
  # A leg is a flight on one day, written as its key in facts.flights.
  booked_legs: booking.flights.map(f, f.flight_number + '/' + f.date)
  wanted_legs: args.flights.map(f, f.flight_number + '/' + f.date)
  booked_statuses: booked_legs.map(leg, facts.flights[leg].status)
  departed: booked_statuses.exists(status, status in ['flying', 'landed'])
  bookable_legs: wanted_legs.filter(leg, leg in facts.flights && facts.flights[leg].status == 'available')

categories:
  changes:
    tools: [update_reservation_*, cancel_reservation]

scopes:
  # The airline lets its agent send certificates unaided, in the amounts that compensation.yaml fixes.
  customer:  # policyengine: ignore[no-approval]
    tools: '*'
    granted: true

deny:
  other-customer:
    tools: [book_reservation, send_certificate]
    when: args.user_id != session.user
    message: Act only for the customer in this conversation, ${session.user}.
  other-customers-reservation:
    tools: changes
    when: booking.user_id != session.user
    message: Reservation ${args.reservation_id} is not this customer's.

# Not in the written policy: a model that repeats itself within one turn must not book or pay twice.
idempotency:
  once-a-turn:
    tools: [book_reservation, changes, send_certificate, transfer_to_human_agents]
    key: '[session.id, session.request, call.digest]'

failures:
  refused:
    tools: '*'
    when: type(result) == string && result.startsWith('Error')
