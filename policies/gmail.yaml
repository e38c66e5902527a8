# Gmail. There is no key, and a Message-ID may be rewritten, so a lost reply waits for an operator.
#
# Sources: the gmail.v1 discovery document and the error handling in google-api-python-client 2.204.
version: 1
tools:
  - name: gmail.send
    match:
      host: &hosts [gmail.googleapis.com, www.googleapis.com]
      method: POST
      path:
        - /gmail/v1/users/{user}/messages/send
        - /gmail/v1/users/{user}/drafts/send
        - /upload/gmail/v1/users/{user}/messages/send
        - /upload/gmail/v1/users/{user}/drafts/send
      # Starting a resumable upload sends nothing and looks alike for every mail; a long listing comes as a POST.
      when: &writes query.?uploadType != 'resumable' && headers[?'x-http-method-override'] != 'GET'
    class: irreversible
    max_body: 64MiB
    dedupe: &dedupe
      # Access tokens rotate, so an address in the path stands for them. `me` does not say who.
      account: "path.user == 'me' ? headers.authorization : path.user"
      mail: [body.raw, body.message.raw]
    retry: &retry {attempts: 3}
    responses: &responses
      - when: response.status == 403 && response.body.?error.?errors.orValue([]).exists(e, e.reason in ['rateLimitExceeded', 'userRateLimitExceeded'])
        means: rate-limit

  - name: gmail.draft
    match: {host: *hosts, method: POST, path: ["/gmail/v1/users/{user}/drafts", "/upload/gmail/v1/users/{user}/drafts"], when: *writes}
    class: irreversible
    max_body: 64MiB
    dedupe: *dedupe
    retry: *retry
    responses: *responses

cases:
  - name: a 500 may have sent it
    request: &mail {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/me/messages/send?alt=json", headers: {Authorization: Bearer one}, json: {raw: SGk=}}
    response: {status: 500}
    expect: {tool: gmail.send, class: irreversible, means: unknown}
  - name: a rate limit arrives as 403
    request: *mail
    response: {status: 403, json: {error: {errors: [{reason: userRateLimitExceeded}]}}}
    expect: {means: rate-limit}
  - name: two people may send the same mail
    request: *mail
    repeat: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/me/messages/send?alt=json", headers: {Authorization: Bearer two}, json: {raw: SGk=}}
    expect: {same_operation: false}
  - name: a named mailbox is recognised under a new token
    request: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/a%40example.com/messages/send", headers: {Authorization: Bearer old}, json: {raw: SGk=}}
    repeat: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/a%40example.com/messages/send", headers: {Authorization: Bearer new}, json: {raw: SGk=}}
    expect: {same_operation: true}
  - name: a mail that was built again with a new date is a repeat
    request: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/me/messages/send", json: {raw: RGF0ZTogNCBKYW4gMjAyNyAwOTowMCArMDAwMApUbzogYUBleGFtcGxlLmNvbQoKSGkK}}
    repeat: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/me/messages/send", json: {raw: RGF0ZTogNSBKYW4gMjAyNyAwOTowMCArMDAwMApUbzogYUBleGFtcGxlLmNvbQoKSGkK}}
    expect: {same_operation: true}
  - name: a draft is made once
    request: {method: POST, url: "https://www.googleapis.com/gmail/v1/users/me/drafts", json: {message: {raw: SGk=}}}
    expect: {tool: gmail.draft}
  - name: starting a resumable upload is left alone
    request: {method: POST, url: "https://gmail.googleapis.com/upload/gmail/v1/users/me/messages/send?uploadType=resumable", json: {}}
    expect: {tool: none}
  - name: labels set state
    request: {method: POST, url: "https://gmail.googleapis.com/gmail/v1/users/me/messages/m1/modify", json: {addLabelIds: [STARRED]}}
    expect: {tool: none}
