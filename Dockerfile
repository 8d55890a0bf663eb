# Any base will do that has Python 3.11 or newer, venv and useradd.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/longtask
COPY pyproject.toml README.md /src/
COPY proxy /src/proxy
RUN /opt/longtask/bin/pip install --no-cache-dir "/src[postgres,databricks,otel]"

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin longtask \
    && install -d -o longtask -g longtask -m 700 /data
COPY --from=build /opt/longtask /opt/longtask
ENV PATH=/opt/longtask/bin:$PATH LONGTASK_HOST=0.0.0.0 LONGTASK_PORT=8080
# The default store, longtask.db, lands in the working directory.
WORKDIR /data
VOLUME /data
USER 10001
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s \
    CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('LONGTASK_SERVER_PORT') or os.environ['LONGTASK_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
# On SIGTERM it finishes its turns. Docker waits only 10 s for that, unless it is given --stop-timeout.
ENTRYPOINT ["longtask-proxy"]
CMD ["serve"]
