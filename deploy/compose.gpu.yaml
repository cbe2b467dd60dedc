# Gives a site the machine's NVIDIA GPUs. It needs the NVIDIA Container Toolkit.
# docker compose -f compose.yaml -f compose.gpu.yaml up -d site
services:
  site:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
