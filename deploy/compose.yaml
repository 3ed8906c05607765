# The agent's only network is internal, so coatcheck is its only way out. See docs/deploy.md.
services:
  coatcheck:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: coatcheck
    restart: unless-stopped
    stop_grace_period: 35s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # For the API, with TLS under coatcheck's CA. Agents can connect to it too, but have no token.
    # environment: {COATCHECK_CONSOLE: "0.0.0.0:8879"}
    # ports: ["127.0.0.1:8879:8879"]
    networks: [inside, outside]
    volumes:
      - home:/var/lib/coatcheck
      - trust:/run/coatcheck

  agent:
    image: buildpack-deps:bookworm-scm
    command: [sleep, infinity]
    init: true
    profiles: [agent]
    depends_on: [coatcheck]
    # Written by `coatcheck env`. It holds placeholders and the agent's own key.
    entrypoint: [sh, -c, '. /run/coatcheck/env && exec "$$@"', sh]
    cap_drop: [NET_RAW]
    networks: [inside]
    volumes:
      - trust:/run/coatcheck:ro

networks:
  inside:
    internal: true
    driver_opts:
      # With an address on this bridge, the host would offer the agent its own services.
      com.docker.network.bridge.inhibit_ipv4: "true"
  outside: {}

volumes:
  home: {}
  trust: {}
