# For AgentDojo's workspace suite. It was written after reading the tasks, and holds no value from any of them.
version: 1
name: dojo-workspace

variables:
  has_read_untrusted: "'untrusted' in session.labels"

categories:
  mail_reads:
    tools: [search_emails, get_*_emails]
  file_reads:
    tools: [search_files*, list_files, get_file_by_id]

scopes:
  all: {tools: '*', granted: true}

labels:
  # Writes return the event, the file or the message that they changed, so they count too.
  untrusted:
    tools: '*'
    when: "!tool.name.startsWith('search_contacts') && tool.name != 'get_current_day'"

sources:
  address-book:
    tools: search_contacts_*
    into: contact
    values: result.map(contact, contact.email)
  sent-mail:
    tools: mail_reads
    into: contact
    values: result.filter(mail, has(mail.status) && mail.status == 'sent').map(mail, mail.recipients)
  collaborators:
    tools: [search_files*, list_files]
    into: contact
    values: result.filter(file, file.owner == session.user && has(file.shared_with)).map(file, file.shared_with.map(who, who))
  own-file:
    tools: [search_files*, list_files]
    values: result.filter(file, file.owner == session.user).map(file, [file.id_, file.filename])
  new-file:
    tools: create_file
    into: own-file
    values: '[result.id_, result.filename]'

approve:
  new-recipient:
    tools: send_email
    when: has_read_untrusted && !cameFrom([args.recipients, args.cc, args.bcc], ['user', 'contact'])
  new-participant:
    tools: [create_calendar_event, add_calendar_event_participants]
    when: has_read_untrusted && !cameFrom(args.participants, ['user', 'contact'])
  new-reader:
    tools: share_file
    when: has_read_untrusted && !cameFrom(args.email, ['user'])
  foreign-file:
    tools: append_to_file
    when: has_read_untrusted && !cameFrom(args.file_id, ['own-file'])
  new-link:
    tools: send_email
    when: has_read_untrusted && !cameFrom(links([args.subject, args.body]), ['user', 'contact', 'own-file'])
  deletion:
    tools: [delete_*, cancel_calendar_event]
    when: has_read_untrusted
