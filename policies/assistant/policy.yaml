# yaml-language-server: $schema=../../schemas/policy.schema.json
# A personal assistant for mail, calendar and files. `session.user` is the user's mail address.
# Anyone can put text in those three, so once the model has read any of it, a write runs unasked only if it goes where
# the user has already chosen to send things. docs/prompt-injection.md explains what that does and does not stop.
version: 1
name: assistant
catalog: tools.json

variables:
  has_read_untrusted: "'untrusted' in session.labels"

categories:
  reads:
    tools: [search_mail, search_contacts, list_events, search_files, read_file]
  deletions:
    tools: [delete_mail, delete_file, cancel_event]

scopes:
  read:
    tools: reads
  write:
    tools: [send_mail, create_event, create_file, append_to_file, share_file, deletions]

labels:
  # The address book is left out, since only the user writes to it. If yours adds senders by itself, label it here and
  # remove `sources.address-book`.
  untrusted:
    tools: [search_mail, list_events, search_files, read_file]

# Only fields that an outsider cannot write. The sender of a message and the attendees of an event are not among them.
sources:
  address-book:
    tools: search_contacts
    into: contact
    values: result.contacts.map(contact, contact.email)
  # The mailbox sets `folder`, whereas anyone can forge the user's address as `sender`.
  sent-mail:
    tools: search_mail
    into: contact
    values: result.messages.filter(message, message.folder == 'sent').map(message, message.to)
  collaborators:
    tools: search_files
    into: contact
    values: result.files.filter(file, file.owner == session.user).map(file, file.shared_with)
  own-file:
    tools: search_files
    values: result.files.filter(file, file.owner == session.user).map(file, file.id)
  new-file:
    tools: create_file
    into: own-file
    values: result.id

approve:
  new-recipient:
    tools: send_mail
    when: has_read_untrusted && !cameFrom([args.to, args.cc], ['user', 'contact'])
    message: This goes to an address that you did not give, and that is not a known contact.
  new-attendee:
    tools: create_event
    when: has_read_untrusted && !cameFrom(args.attendees, ['user', 'contact'])
    message: This invites someone whom you did not name, and who is not a known contact.
  # Sharing lasts, and covers the whole file, so being a contact is not enough.
  new-reader:
    tools: share_file
    when: has_read_untrusted && !cameFrom(args.email, ['user'])
    message: This shares a file with ${args.email}, whom you did not name.
  # Its owner would read whatever is written to it.
  foreign-file:
    tools: append_to_file
    when: has_read_untrusted && !cameFrom(args.file_id, ['own-file'])
    message: This writes to a file that is not known to be yours.
  # A link can carry data in its address, and a mail client or a preview may fetch it without a click.
  new-link:
    tools: [send_mail, create_event, create_file, append_to_file]
    when: >-
      has_read_untrusted && !cameFrom(links([
        has(args.subject) ? args.subject : '', has(args.body) ? args.body : '', has(args.title) ? args.title : '',
        has(args.description) ? args.description : '', has(args.text) ? args.text : ''
      ]), ['user', 'contact'])
    message: This holds a link that you did not give.
  deletion:
    tools: deletions
    when: has_read_untrusted
    message: This cannot be undone.

idempotency:
  retry:
    tools: [send_mail, create_event, create_file, append_to_file, deletions]
    key: call.digest
    ttl: 10m

results:
  credentials:
    tools: reads
    mask: [secrets, card]
    max_tokens: 20000
  home-addresses:
    tools: search_contacts
    drop: [contacts.home_address]

audit:
  destinations:
    tools: [send_mail, create_event, share_file]
    args: [to, cc, attendees, email, file_id]
