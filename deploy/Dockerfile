# From the repository's root: docker build -f deploy/Dockerfile -t guidance .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
ENV UV_PROJECT_ENVIRONMENT=/opt/guidance UV_COMPILE_BYTECODE=1
COPY pyproject.toml uv.lock README.md LICENSE ./
RUN uv sync --frozen --no-dev --no-install-project
COPY guidance guidance
COPY simulators simulators
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.11-slim-bookworm
COPY --from=build /opt/guidance /opt/guidance
# Writable by any user, so that the image also runs under a user id chosen at run time.
RUN useradd --system --uid 10001 guidance && install -d -m 1777 /var/cache/guidance /var/lib/guidance
# Compiled code suits one kind of CPU, so it is made on the first run and not here. Keep this folder on a volume.
ENV PATH=/opt/guidance/bin:$PATH NUMBA_CACHE_DIR=/var/cache/guidance
USER 10001
WORKDIR /var/lib/guidance
ENTRYPOINT ["guidance"]
CMD ["serve", "--config", "/etc/guidance/guidance.toml"]
