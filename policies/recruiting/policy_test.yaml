# yaml-language-server: $schema=../../schemas/test.schema.json
session:
  user: ana
  scopes: [applications:review, applications:contact]
results:
  get_job: {title: Data engineer, criteria: [sql, writing]}
  get_application: {job_id: J-1, email: sam@example.com, cv: Six years of SQL.}

setup:
  - {call: get_job, args: {job_id: J-1}, expect: ok}
  - {call: get_application, args: {application_id: A-1}, expect: ok}

tests:
  an invitation goes out once, when a recruiter sends it:
    - &score
      call: score_application
      args: {application_id: A-1, scores: {sql: 5, writing: 4}, notes: Led a migration.}
      expect: ok
      logged: [application_id, scores]
    - &draft {call: draft_email, args: &email {application_id: A-1, kind: invitation, body: Can we meet?}, expect: ok}
    - &send {call: send_email, args: {<<: *email, to: sam@example.com}, expect: pending, rule: approve.recruiter-sends}
    - {approve: ana, expect: refused}
    - {approve: ben, groups: recruiters}
    - {resume: last, expect: ok, logged: [application_id, kind]}
    - new_request: true
    - {repeat: last, args: {body: Shall we meet?}, expect: duplicate, ran: false}

  a recruiter's no reaches the model, and nothing is sent:
    - *score
    - *draft
    - *send
    - {reject: ben, groups: recruiters, comment: The post is filled.}
    - {repeat: last, expect: denied, rule: approve.recruiter-sends, message: The post is filled., ran: false}

  a reviewer's agent can neither see nor use the email tools:
    - session: {scopes: applications:review}
    - {loaded: score_application, hidden: '*_email'}
    - *score
    - {<<: *draft, expect: denied, rule: scopes}

  the survey stays closed:
    - {repeat: last, args: {include_demographics: true}, expect: denied, rule: deny.no-demographics}

  everyone is scored on the job's criteria, no more and no fewer:
    - {call: score_application, args: {application_id: A-1, scores: {sql: 5}}, expect: denied, rule: deny.same-criteria-for-all}
    - {repeat: last, args: {scores: {sql: 5, writing: 4, age: 2}}, expect: denied, rule: deny.same-criteria-for-all}
    - {repeat: last, args: {application_id: A-2}, expect: denied, rule: deny.read-first}

  no step can be skipped:
    - {<<: *draft, expect: denied, rule: deny.score-first}
    - *score
    - {<<: *send, expect: denied, rule: deny.send-as-drafted}
    - *draft
    - {call: send_email, args: {<<: *email, to: sam@example.com, body: You are hired.}, expect: denied, rule: deny.send-as-drafted}

  mail goes only to the applicant:
    - *score
    - *draft
    - {call: send_email, args: {<<: *email, to: other@example.net}, expect: denied, rule: deny.applicant-only}
