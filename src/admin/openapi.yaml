openapi: 3.1.0
info:
  title: Onceward admin API
  version: "1"
  description: Read the record of each call, approve or deny held calls, and resolve unknown outcomes.
security: [{token: []}]
paths:
  /v1/executions:
    get:
      operationId: listExecutions
      summary: One page of records, newest first
      parameters:
        - {name: tool, in: query, schema: {type: string}}
        - {name: agent, in: query, schema: {type: string}}
        - {name: workflow, in: query, schema: {type: string}}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
        - {name: key, in: query, schema: {type: string}, description: The caller's key or the provider's.}
        - name: since
          in: query
          schema: {type: string}
          description: Made at or after this RFC 3339 time, or within this span, such as `15m`.
        - {name: until, in: query, schema: {type: string}, description: Made before this time or span.}
        - {name: before, in: query, schema: {type: string}, description: The `next` of the page before.}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
      responses:
        "200":
          description: The page.
          content: {application/json: {schema: {$ref: "#/components/schemas/Listing"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/executions/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: getExecution
      summary: The proof of one execution
      responses:
        "200": {$ref: "#/components/responses/Proof"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/executions/{id}/signed:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: exportExecution
      summary: The signed proof of a finished execution
      responses:
        "200":
          description: A document for `onceward verify`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Signed"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/executions/{id}/approve:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: approveExecution
      summary: Approve a pending call
      description: Needs an approver's token. The call runs if it is still held, or when the agent sends it again.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {$ref: "#/components/schemas/Reason"}
                unseen:
                  type: boolean
                  default: false
                  description: Must be true to approve a call of which the record shows only a part.
      responses:
        "200": {$ref: "#/components/responses/Proof"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/executions/{id}/deny:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: denyExecution
      summary: Deny a pending call
      description: Needs an approver's token. The agent is told the reason.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {$ref: "#/components/schemas/Reason"}
      responses:
        "200": {$ref: "#/components/responses/Proof"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/executions/{id}/resolve:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: resolveExecution
      summary: Settle an unknown outcome
      description: Needs an approver's token if the policies list any. `landed` cannot be false while an attempt is open.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [landed]
              additionalProperties: false
              properties:
                landed: {type: boolean}
                reason: {$ref: "#/components/schemas/Reason"}
      responses:
        "200": {$ref: "#/components/responses/Proof"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      operationId: getStatus
      summary: The tools in force, what is wrong, and the key that verifies signed proofs
      responses:
        "200":
          description: The state of this process.
          content: {application/json: {schema: {$ref: "#/components/schemas/Server"}}}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: getLiveness
      summary: Liveness
      security: []
      responses:
        "200": {description: The process answers.}
  /readyz:
    get:
      operationId: getReadiness
      summary: Readiness
      security: []
      responses:
        "200": {description: Writes are being taken.}
        "503": {description: "The journal is unavailable, or the proxy is stopping."}
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      security: []
      responses:
        "200": {description: The text format., content: {text/plain: {schema: {type: string}}}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "The text of `admin.token`, or an approver's token."}
  parameters:
    Id:
      name: id
      in: path
      required: true
      description: An execution's id, or a start of it that no other shares.
      schema: {type: string, pattern: "^[0-9a-fA-F]{4,24}$"}
  responses:
    Proof:
      description: The record as it now stands.
      content: {application/json: {schema: {$ref: "#/components/schemas/Proof"}}}
    Problem:
      description: >-
        400 `invalid`, 401 `unauthorized`, 403 `forbidden`, 404 `not_found` or `ambiguous`,
        409 `conflict` (the record's state does not allow it), 503 `unavailable` or `timeout`.
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Reason: {type: [string, "null"], maxLength: 1000}
    Time: {type: string, format: date-time}
    Status:
      type: string
      enum: [executed, reconciled, failed, blocked, pending_approval, replan_required, unknown, interim, observed,
             in_flight, approved, expired]
    Problem:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [code, message]
          properties:
            code: {type: string}
            message: {type: string}
    Listing:
      type: object
      required: [executions, next]
      properties:
        executions: {type: array, items: {$ref: "#/components/schemas/Proof"}}
        next: {type: [string, "null"], description: Pass it as `before` for the next page.}
    Server:
      type: object
      required: [version, operator, journal_error, reload_error, tools, public_key]
      properties:
        version: {type: string}
        operator: {type: string, description: Whose token made this request.}
        journal_error: {type: [string, "null"]}
        reload_error: {type: [string, "null"], description: Why the last reload was refused.}
        tools:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              class: {type: string}
              observe: {type: boolean}
        public_key: {type: string, description: "Ed25519, in hexadecimal."}
    Signed:
      type: object
      required: [statement, signature]
      properties:
        statement:
          type: object
          required: [type, signed_at, proof]
          properties:
            type: {const: onceward.proof.v1}
            signed_at: {$ref: "#/components/schemas/Time"}
            proof: {$ref: "#/components/schemas/Proof"}
        signature:
          type: string
          description: Ed25519, in hexadecimal, over the text of `statement` without the white space between tokens.
    Proof:
      type: object
      required: [execution_id, tool, class, request, params, status, final_outcome, retry, guidance, answered,
                 created_at, updated_at, decisions, attempts, checks]
      properties:
        execution_id: {type: string}
        tool: {type: string}
        class: {type: string}
        agent_id: {type: [string, "null"]}
        workflow: {type: [string, "null"]}
        request: {type: string, description: The method and the redacted URL.}
        params: {description: The redacted parameters.}
        idempotency_key: {type: [string, "null"], description: "As sent to the provider, as a key or as a mark."}
        caller_key: {type: [string, "null"]}
        status: {$ref: "#/components/schemas/Status"}
        final_outcome: {type: string, enum: [succeeded, already_succeeded, not_executed, unknown]}
        retry: {type: string, enum: [allowed, blocked]}
        guidance: {type: string}
        answered: {type: boolean, description: Whether a caller has heard that it landed.}
        approver: {type: [string, "null"]}
        approval_expires_at: {type: [string, "null"], format: date-time}
        created_at: {$ref: "#/components/schemas/Time"}
        updated_at: {$ref: "#/components/schemas/Time"}
        decisions:
          type: array
          items:
            type: object
            required: [at, decision, summary]
            properties:
              at: {$ref: "#/components/schemas/Time"}
              decision: {type: string}
              summary: {type: string}
              by: {type: [string, "null"]}
              reason: {type: [string, "null"]}
        attempts:
          type: array
          items:
            type: object
            required: [number, at]
            properties:
              number: {type: integer}
              at: {$ref: "#/components/schemas/Time"}
              ended_at: {type: [string, "null"], format: date-time}
              duration_ms: {type: [number, "null"]}
              result:
                description: Null while the attempt is open.
                enum: [not_sent, applied, rejected, rate_limit, unknown, duplicate, interim, null]
              status: {type: [integer, "null"]}
              detail: {type: [string, "null"]}
        checks:
          type: array
          items:
            type: object
            required: [at, duration_ms, result]
            properties:
              at: {$ref: "#/components/schemas/Time"}
              duration_ms: {type: number}
              result: {type: string, enum: [found, absent, inconclusive]}
              detail: {type: [string, "null"]}
