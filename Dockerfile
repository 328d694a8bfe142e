# Any Debian-like image with Python 3.11 to 3.13 and its venv module will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python3 -c 'import sys; assert (3, 11) <= sys.version_info < (3, 14), "needs Python 3.11 to 3.13"'
COPY requirements.lock ./
RUN python3 -m venv /opt/tosaq && /opt/tosaq/bin/pip install --no-deps -r requirements.lock
COPY . .
RUN /opt/tosaq/bin/pip install --no-deps . && /opt/tosaq/bin/pip check

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --home-dir /data tosaq \
    && install -d -o tosaq -g tosaq /data
COPY --from=build /opt/tosaq /opt/tosaq
# The root may be read-only. Vela works in /tmp, and Numba keeps its compiled code there.
ENV PATH=/opt/tosaq/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/tmp/numba \
    TOSAQ_HOST=0.0.0.0 \
    TOSAQ_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python3", "-c", \
    "import os, urllib.request as u; u.urlopen(f\"http://127.0.0.1:{os.environ.get('TOSAQ_PORT', 8000)}/readyz\")"]
ENTRYPOINT ["tosaq"]
CMD ["serve"]
