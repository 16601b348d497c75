# A room, a broker and a simulated lab. In this folder:
#   ../make-secrets.sh secrets
#   OWNER=$(id -u) docker compose up --build
# Then open https://localhost:8443/?token= followed by the contents of secrets/token.
name: guidance

x-confined: &confined
  user: ${OWNER:?set OWNER to the user id that owns the secrets folder}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-image: &image
  build: {context: ../.., dockerfile: deploy/Dockerfile}

services:
  guidance:
    <<: [*confined, *image]
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - ./guidance.toml:/etc/guidance/guidance.toml:ro
      - ./secrets:/etc/guidance/secrets:ro
      - cache:/var/cache/guidance
      - data:/var/lib/guidance
    depends_on: [mosquitto]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import ssl, urllib.request;
          urllib.request.urlopen('https://127.0.0.1:8443/healthz',
          context=ssl.create_default_context(cafile='/etc/guidance/secrets/tls.crt'))
      interval: 5s
      start_period: 3m

  simulator:
    <<: [*confined, *image]
    entrypoint: [python, -m, simulators.lab, "zmq://127.0.0.1:5555"]
    network_mode: service:guidance # so that its frames stay on loopback
    volumes: ["cache:/var/cache/guidance"]
    depends_on:
      guidance: {condition: service_healthy}

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2
    entrypoint:
      - sh
      - -c
      - >-
        echo "guidance:$$(cat /secrets/mqtt-password)" > /tmp/passwords && chmod 600 /tmp/passwords &&
        mosquitto_passwd -U /tmp/passwords && exec mosquitto -c /mosquitto.conf
    ports: ["127.0.0.1:8883:8883"]
    volumes:
      - ./mosquitto.conf:/mosquitto.conf:ro
      - ./secrets:/secrets:ro

volumes:
  cache:
  data:
