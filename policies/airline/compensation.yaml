version: 1

variables:
  # A certificate names no reservation, so any one of the customer's may justify it.
  covered: >-
    facts.user_reservations.filter(r, facts.user.membership != 'regular' || r.insurance == 'yes' || r.cabin == 'business')
  owed: >-
    covered.filter(r, 'cancelled' in r.flight_statuses).map(r, r.passengers * cancellation_dollars)
    + covered.filter(r, r.reservation_id in state.changed_after_delay).map(r, r.passengers * delay_dollars)

state:
  looked_up:
    tools: get_reservation_details
    key: args.reservation_id
    value: true
  # Once the delayed flight has been swapped for another, the records no longer show the delay.
  changed_after_delay:
    tools: [update_reservation_flights, cancel_reservation]
    when: "'delayed' in booked_statuses"
    key: args.reservation_id
    value: true

deny:
  certificate-not-covered:
    tools: send_certificate
    when: size(covered) == 0
    message: Compensation is for silver and gold members, and for insured or business class reservations.
  certificate-no-grounds:
    tools: send_certificate
    when: size(covered) > 0 && size(owed) == 0
    message: Compensate only for a cancelled flight, or for a delay once the reservation has been changed or cancelled.
  certificate-amount:
    tools: send_certificate
    when: size(owed) > 0 && !(args.amount in owed)
    message: >-
      A certificate is ${cancellation_dollars} dollars a passenger for a cancelled flight, and ${delay_dollars} for a
      delay.
  # A look-up is only a sign that the agent has checked the complaint, so this one is logged and not enforced.
  certificate-unchecked:
    tools: send_certificate
    when: '!facts.user_reservations.exists(r, r.reservation_id in state.looked_up)'
    observe: true
