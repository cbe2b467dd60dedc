# A machine runs one of the two services. Set it up with `docker compose run --rm ROLE ROLE init ...`:
# see docs/deployment.md. Public files change hands in ./exchange.
name: fedward

x-fedward: &fedward
  image: fedward
  build:
    context: ..
    dockerfile: deploy/Containerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *fedward
    profiles: [coordinator]
    command: [coordinator, start, hub, --listen, "0.0.0.0:8443"]
    # Only this machine can connect until FEDWARD_LISTEN names another of its addresses.
    ports: ["${FEDWARD_LISTEN:-127.0.0.1:8443}:8443"]
    volumes:
      - coordinator:/var/lib/fedward
      - ./exchange:/exchange

  site:
    <<: *fedward
    profiles: [site]
    command: [site, start, home]
    volumes:
      - site:/var/lib/fedward
      - ./exchange:/exchange
      - ${FEDWARD_IMAGES:-./images}:/images:ro

volumes:
  coordinator:
  site:
