# One node: the API, the page and the workers, with everything in one volume.
#   TOSAQ_API_KEYS=... docker compose -f docker/compose.yaml up
services:
  tosaq:
    build: ..
    image: tosaq
    init: true
    restart: unless-stopped
    stop_grace_period: 40s  # more than TOSAQ_DRAIN_SECONDS
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      TOSAQ_API_KEYS: ${TOSAQ_API_KEYS:?set TOSAQ_API_KEYS to one or more keys}
    ports: ["8000:8000"]
    tmpfs: [/tmp]
    volumes: ["data:/data"]

volumes:
  data:
