# The image of the Home Assistant app. Debian, because Numba has no musl wheels for Alpine.
FROM python:3.14-slim-trixie

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --root-user-action=ignore "/source[serve]"

# The Supervisor creates a new container at each start, and keeps only /data.
ENV RTSV_STORE=/data/voiceprints NUMBA_CACHE_DIR=/data/kernels

ARG BUILD_VERSION BUILD_ARCH
LABEL io.hass.type="app" io.hass.version="${BUILD_VERSION}" io.hass.arch="${BUILD_ARCH}"

CMD ["python", "-m", "rtsv.cli.addon", \
     "--options-file", "/data/options.json", \
     "--supervisor-url", "http://supervisor", "--ingress-gateway", "172.30.32.2", \
     "--host", "0.0.0.0", "--port", "8099", "--wyoming-port", "10301"]
