# A machine runs one of the two services. docs/operating.md shows how to set it up.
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
  # So that a browser on this machine reaches the console, which listens only on loopback.
  network_mode: host
  environment: [HTTPS_PROXY, NO_PROXY]

services:
  coordinator:
    <<: *fedward
    profiles: [coordinator]
    # Only this machine can connect until FEDWARD_LISTEN names another of its addresses.
    command: [coordinator, start, hub, --listen, "${FEDWARD_LISTEN:-127.0.0.1:8443}"]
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
