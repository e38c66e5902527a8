# The example agent behind Onceward: docker compose -f deploy/compose/compose.yaml up

name: onceward-example

services:
  onceward:
    image: onceward:0.1.0
    build: {context: ../.., dockerfile: deploy/Containerfile}
    command: [serve, --policies=/etc/onceward/policy.yaml, --export-dir=/var/run/onceward]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than --grace, so that writes in flight can finish.
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, onceward, ls]
      interval: 5s
    volumes:
      - state:/var/lib/onceward
      - agent-files:/var/run/onceward
      - ../example/policy.yaml:/etc/onceward/policy.yaml:ro

  agent:
    image: python:3.13-slim
    command: [python3, /agent.py]
    user: "1000"
    # The proxy listens on loopback, which only these two share.
    network_mode: service:onceward
    depends_on:
      onceward: {condition: service_healthy, restart: true}
    environment:
      HTTPS_PROXY: &proxy http://127.0.0.1:7470
      HTTP_PROXY: *proxy
      https_proxy: *proxy
      http_proxy: *proxy
      SSL_CERT_FILE: &bundle /var/run/onceward/ca-bundle.pem
      REQUESTS_CA_BUNDLE: *bundle
      CURL_CA_BUNDLE: *bundle
      AWS_CA_BUNDLE: *bundle
      GIT_SSL_CAINFO: *bundle
      HTTPLIB2_CA_CERTS: *bundle
      NODE_EXTRA_CA_CERTS: *bundle
      SYSTEM_WGETRC: /var/run/onceward/wgetrc
      PYTHONPATH: /var/run/onceward/python
      NODE_OPTIONS: --require /var/run/onceward/onceward.cjs
    volumes:
      - agent-files:/var/run/onceward:ro
      - ../example/agent.py:/agent.py:ro

volumes:
  # The journal, its secret and the CA's key. `down --volumes` forgets every write.
  state:
  agent-files:
